//go:build !race

package viewer

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/wattwarp/wattwarp/internal/testutil/sketch"
)

// tunnel forwards a local port to a viewer, as ssh -L does.
type tunnel struct {
	net.Listener
	mu   sync.Mutex
	to   *Listener
	open []net.Conn
}

// newTunnel also returns the printed address with the tunnel's port in it.
func newTunnel(t *testing.T, to *Listener) (*tunnel, string) {
	u := &tunnel{Listener: must(net.Listen("tcp", "127.0.0.1:0")), to: to}
	t.Cleanup(func() { _ = u.Close(); u.leadTo(nil) })
	go func() {
		for near, err := u.Accept(); err == nil; near, err = u.Accept() {
			u.forward(near)
		}
	}()
	return u, strings.Replace(to.URL, to.Addr().String(), fmt.Sprint("localhost:", u.Addr().(*net.TCPAddr).Port), 1)
}

func (u *tunnel) forward(near net.Conn) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.to == nil {
		_ = near.Close()
		return
	}
	far := must(net.Dial("tcp", u.to.Addr().String()))
	u.open = append(u.open, near, far)
	go func() { _, _ = io.Copy(far, near) }()
	go func() { _, _ = io.Copy(near, far) }()
}

// leadTo drops the open connections, and sends new connections to another viewer, or nowhere.
func (u *tunnel) leadTo(to *Listener) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, c := range u.open {
		_ = c.Close()
	}
	u.to, u.open = to, nil
}

func serveOneKernel(t *testing.T) *Listener {
	s := sketch.New(1)
	s.Kernel("other_kernel", 0, 0, 1000*ms)
	l, _ := serve(t, s.Open(t, 1000*ms), "0")
	return l
}

func TestTwoViewersWorkAtOnceAndOtherPortsGetNoToken(t *testing.T) {
	first, _ := serve(t, hostile(), "0")
	second := serveOneKernel(t)
	p := openTab(t, first.URL)
	p.do(chromedp.Navigate("file://" + must(second.WriteRedirect(t.TempDir()))))
	p.until(func() (bool, string) {
		// This fails while the browser follows the redirect.
		at, _ := chromedp.Run(p.ctx, chromedp.Location())
		return at == second.URL, "the redirect leads to " + at
	})
	p.shows("#content", "1 launch")
	p.do(chromedp.Navigate(first.URL))
	p.shows("#content", "1,010 launches") // Chromium refuses a reload while it is still swapping the pages.
	p.do(chromedp.Reload())
	p.shows("#content", "1,010 launches")

	neighbor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if sent := fmt.Sprint(
			r.URL,
			r.Header,
		); strings.Contains(sent, first.token) ||
			strings.Contains(sent, second.token) {
			t.Errorf("a server on another port got a token: %s", sent)
		}
		_, _ = io.WriteString(w, `<!doctype html><link rel="icon" href="data:,"><p>another server`)
	}))
	defer neighbor.Close()
	p.do(chromedp.Navigate(neighbor.URL))
	p.shows("p", "another server")
}

func TestAnOldTabNoticesARestartOnAnotherRecording(t *testing.T) {
	l, _ := serve(t, hostile(), "0")
	next := serveOneKernel(t)
	u, address := newTunnel(t, l)
	p := openTab(t, address)
	p.mayFailRequests.Store(true)
	u.leadTo(next)
	p.shows("#offline", "was restarted", "new address") // The user has done nothing yet.
	p.do(chromedp.MouseClickXY(p.point("Stream 7", 0.33)))
	p.shows("#content", "Not loaded")
	p.shows("#offline", "was restarted")
	p.do(chromedp.Reload())
	p.shows("body", "The token changes each time it starts")
}

func TestAStoppedServerLeavesANoticeAndNothingMisleading(t *testing.T) {
	l, _ := serve(t, hostile(), "0")
	u, address := newTunnel(t, l)
	p := openTab(t, address+"#view=300000000,400000000")
	p.mayFailRequests.Store(true)
	p.do(chromedp.MouseClickXY(p.point("Stream 7", 0.3)))
	p.shows("#picked", shownKernel)

	u.leadTo(nil)
	p.do(chromedp.MouseClickXY(p.point("Calls", 0.04)))
	p.shows("#content", "Not loaded")
	p.lacks("#content", shownKernel)
	p.do(chromedp.MouseClickXY(p.point("Stream 7", 0.85))) // There is no span here.
	p.shows("#content", "1,010 launches")
	p.shows("#offline", "has stopped")

	p.do(chromedp.KeyEvent("m0"))
	p.shows("#content", "Not loaded")
	p.address("view", func(view []int64) bool { return len(view) == 0 })
	if unloaded, idle := p.color(
		p.point("Stream 7", 0.785),
	), p.color(
		p.point("Stream 7", 0.385),
	); unloaded[3] != 255 ||
		idle[3] != 0 {
		t.Errorf("time that was not loaded is drawn as %v, and idle time as %v", unloaded, idle)
	}

	// When the same server can be reached again, the page fetches what it lacks.
	u.leadTo(l)
	p.shows("#content", "101 launches")
	p.settle()
	p.lacks("#offline", "has stopped")
	if idle := p.color(p.point("Stream 7", 0.785)); idle[3] == 255 {
		t.Errorf("idle time is drawn as %v", idle)
	}
}
