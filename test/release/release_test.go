//go:build release

// Package release tries, outside the checkout, each way in which users get wattwarp. It takes what is
// committed, and compiles it for every platform, which takes minutes:
//
//	go test -tags release -timeout 30m ./test/release
//
// It needs git, dpkg, rpm, micromamba, python3, a C compiler, DuckDB, and a Python with pandas in WATTWARP_TEST_PYTHON.
package release

import (
	"debug/buildinfo"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/wattwarp/wattwarp/internal/testutil/fake"
)

// user has a home with a clone in it, at a tagged commit.
type user struct {
	*testing.T
	home, commit string
}

func newUser(t *testing.T) *user {
	t.Setenv("GOFLAGS", "-buildvcs=auto")
	u := &user{T: t, home: t.TempDir()}
	checkout, err := filepath.Abs("../..")
	u.must(err)
	u.sh(`git clone --quiet "file://$1" wattwarp && git -C wattwarp tag --force v0.7.0-test`, checkout)
	u.commit = strings.TrimSpace(u.sh("git -C wattwarp rev-parse HEAD"))
	return u
}

func (u *user) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

// sh runs a script in the home, and returns its stdout.
func (u *user) sh(script string, args ...string) string {
	u.Helper()
	cmd := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = u.home, &stderr
	out, err := cmd.Output()
	if err != nil {
		u.Fatalf("%s: %v\n%s%s", script, err, out, &stderr)
	}
	return string(out)
}

func (u *user) has(what, text string, parts ...string) {
	u.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			u.Errorf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

// tries checks an installed binary: its name for itself, and the demo without a GPU and with a fake one.
func (u *user) tries(binary string) {
	u.Helper()
	var build struct{ Version, Commit string }
	u.must(json.Unmarshal([]byte(u.sh(`"$1" version --format json`, binary)), &build))
	if build.Version != "v0.7.0-test" || build.Commit != u.commit {
		u.Errorf("%s is %+v, and was built at %s", binary, build, u.commit)
	}
	u.has("the demo", u.sh(`CUDA_VISIBLE_DEVICES= "$1" demo`, binary), "gpt.py train", "gpt.py:39 Block.forward", "tensor 83%")
	u.has("the demo on a GPU", u.sh(u.fakeGPU()+`"$1" demo`, binary), "Fake H100", "stream_copy")
}

// fakeGPU returns the assignments that give a command one.
func (u *user) fakeGPU() string {
	fakes, err := fake.Build(u.TempDir(), "")
	u.must(err)
	return "FAKE_STATE=" + u.TempDir() + " WATTWARP_CUPTI=" + fakes.CUPTI("13.0") + " LD_LIBRARY_PATH=" + fakes.Driver() + " "
}

func TestPackages(t *testing.T) {
	u := newUser(t)
	u.sh(`DIST=$PWD/dist wattwarp/packaging/build && cd dist && sha256sum --check SHA256SUMS`)
	const name = "dist/wattwarp_0.7.0-test_"
	installed := []string{"/bin/wattwarp\n", "man1/wattwarp.1.gz", "man1/wattwarp-ctl-profile.1.gz", "completions/wattwarp\n", "/_wattwarp\n",
		"wattwarp.fish", "wattwarp-serve.service", "docs/commands.md", "third-party.txt"}
	for arch, rpmArch := range map[string]string{"amd64": "x86_64", "arm64": "aarch64"} {
		linux := name + "linux_" + arch
		u.has("the deb", u.sh(`dpkg --info $1.deb; dpkg --contents $1.deb`, linux), append(installed, "Version: 0.7.0~test", "Architecture: "+arch)...)
		u.has("the rpm", u.sh(`rpm --query --list --package $1.rpm; rpm --query --package $1.rpm`, linux), append(installed, "wattwarp-0.7.0~test-1."+rpmArch)...)
		u.has("the archive", u.sh(`tar --extract --verbose --directory dist --file $1.tar.gz`, linux), installed...)
		u.sh(`dpkg --extract $1.deb deb-$2 && cmp deb-$2/usr/bin/wattwarp $1/bin/wattwarp`, linux, arch)
		u.sh(`tar --extract --directory dist --file $1darwin_$2.tar.gz && python3 -m zipfile --extract $1windows_$2.zip dist`, name, arch)
		for goos, binary := range map[string]string{"linux": "wattwarp", "darwin": "wattwarp", "windows": "wattwarp.exe"} {
			info, err := buildinfo.ReadFile(filepath.Join(u.home, name+goos+"_"+arch, "bin", binary))
			u.must(err)
			u.has("the binary", info.String(), "GOOS="+goos, "GOARCH="+arch, "CGO_ENABLED=0")
			u.checkWheel("dist", goos+"/"+arch, filepath.Join(name+goos+"_"+arch, "bin", binary))
			u.checkTags(goos+"/"+arch, filepath.Join(name+goos+"_"+arch, "bin", binary))
		}
	}
	usr := filepath.Join(u.home, "deb-"+runtime.GOARCH, "usr")
	u.has("the notices", u.sh(`cat $1/share/doc/wattwarp/third-party.txt`, usr), "== Go: LICENSE", "== github.com/ebitengine/purego: LICENSE")
	again := strings.Split(u.sh(`DIST=$PWD/again wattwarp/packaging/build linux/arm64 >/dev/null && cat again/SHA256SUMS`), "\n")
	if sums := strings.Split(u.sh("cat dist/SHA256SUMS"), "\n"); slices.ContainsFunc(again, func(sum string) bool { return !slices.Contains(sums, sum) }) {
		t.Errorf("a second build gave %q, and the first %q", again, sums)
	}
	u.sh("rm -rf wattwarp")
	u.tries(filepath.Join(usr, "bin/wattwarp"))
}

func TestGoInstall(t *testing.T) {
	u := newUser(t)
	u.sh(`GOBIN=$PWD/bin go install -C wattwarp ./cmd/wattwarp && rm -rf wattwarp`)
	u.tries("bin/wattwarp")
}

func TestAnotherModuleImportsThePublicPackages(t *testing.T) {
	u := newUser(t)
	source, err := os.ReadFile("testdata/consumer.go")
	u.must(err)
	// These are the steps that docs/library.md gives.
	u.sh(`mkdir consumer && cd consumer && printf %s "$1" >main.go && go mod init example.com/consumer
		go mod edit -replace github.com/wattwarp/wattwarp=../wattwarp && go mod tidy && CGO_ENABLED=0 go build`, string(source))
	u.has("its output", u.sh(u.fakeGPU()+"consumer/consumer wattwarp/internal/record/demo/gpt-train.ww"),
		"NVIDIA Fake H100\n", "sm_active 0\n", "about 100 W\n", "recorded on NVIDIA H200\n")
}
