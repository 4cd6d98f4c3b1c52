package collect

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/wattwarp/wattwarp/internal/agent/wire"
	"github.com/wattwarp/wattwarp/recording"
)

// collected returns the recording of some records.
func collected(t *testing.T, records ...[]byte) *recording.File {
	var file bytes.Buffer
	s, agent := newSession(t, &file, 1<<20)
	for _, record := range records {
		agent.write(record)
	}
	s.end()
	_, _ = s.c.w.Close(recording.Run{Start: 1, End: s.process.End})
	f, err := recording.NewFile(bytes.NewReader(file.Bytes()), int64(file.Len()))
	if err != nil || count[recording.Loss](t, f) > 0 {
		t.Fatalf("records were rejected, or the file cannot be read: %v", err)
	}
	return f
}

func operatorRecord(id uint32, name string) []byte {
	return encode(wire.TypeSymbol, wire.Symbol{ID: id, Kind: wire.Operator, Lengths: [3]uint32{uint32(len(name))}},
		[]byte(name)...)
}

func stackRecord(id, caller, symbol uint32) []byte {
	return encode(wire.TypeStack, wire.Stack{ID: id, Caller: caller}, wire.Bytes(&wire.Frame{Symbol: symbol})...)
}

func TestGraphNodesKeepTheStacksAndRangesOfTheirOwnCapture(t *testing.T) {
	const main, autograd, other = 1, 2, 3
	capture := func(tid, begins uint32) []byte {
		return encode(wire.TypeCapture, wire.Capture{Stream: uint64(100 + tid), TID: tid, Begins: begins})
	}
	push := func(tid, name uint32) []byte {
		return encode(wire.TypeMarker, wire.Marker{Time: 1, TID: tid, Name: name, Kind: wire.Push})
	}
	node := func(id, original uint64, tid, stack uint32) []byte {
		return encode(wire.TypeNode, wire.Node{Node: id, Original: original, TID: tid, Stack: stack})
	}
	records := [][]byte{
		nameRecord(1, "backward"), nameRecord(2, "elsewhere"),
		operatorRecord(1, "mul"), stackRecord(1, 0, 1), operatorRecord(1, "add"), stackRecord(2, 1, 1),
		capture(main, 1), capture(main, 1), push(main, 1),
		node(1, 0, autograd, 1),
		capture(other, 1), push(other, 2),
		node(2, 0, other, 2),
		node(3, 0, autograd, 1), // It could belong to either capture.
		capture(other, 0), capture(other, 0),
		node(4, 0, main, 1),
		capture(main, 0),
		node(5, 0, main, 2), node(5, 1, main, 0), // A copy is announced as new and as a copy, in either order.
		node(6, 2, main, 0), node(6, 0, main, 1),
		node(7, 0, main, 1), node(7, 99, main, 0),
	}
	for id := range uint64(7) {
		records = append(records, encode(wire.TypeWork, wire.Work{Start: 1, End: 2, Node: id + 1, Kind: wire.Kernel}))
	}
	f := collected(t, records...)
	var got []string
	for w := range recording.Rows[recording.Work](f) {
		var names []string
		for id := w.Capture; id != 0; id = f.Stacks[id].Caller {
			names = slices.Insert(names, 0, f.Strings[f.Frames[f.Stacks[id].Frame].Name])
		}
		got = append(got, strings.Join(names, " "))
	}
	want := []string{"mul backward", "mul add elsewhere", "mul", "mul backward", "mul backward", "mul add elsewhere", ""}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestVirtualMemoryIsFreedWithItsLastReference(t *testing.T) {
	var records [][]byte
	for i, r := range []wire.Memory{
		{Change: wire.CreateHandle, Handle: 7, Bytes: 10},
		{Change: wire.Map, Handle: 7, Address: 100, Bytes: 10},
		{Change: wire.Map, Handle: 7, Address: 220, Bytes: 10},
		{Change: wire.Map, Handle: 8, Address: 200, Bytes: 20}, // The handle was imported.
		{Change: wire.ReleaseHandle, Handle: 7},
		{Change: wire.RetainHandle, Handle: 7},
		{Change: wire.Unmap, Address: 100, Bytes: 10},
		{Change: wire.ReleaseHandle, Handle: 7},
		{Change: wire.Unmap, Address: 200, Bytes: 30},
		{Change: wire.Free, Address: 300},
		{Change: wire.Allocate, Address: 300, Bytes: 5},
		{Change: wire.Allocate, Address: 300, Bytes: 6}, // The free before it was not seen.
	} {
		r.Time = int64(i + 1)
		r.Correlation = uint32(i + 1)
		records = append(records, encode(wire.TypeMemory, r))
	}
	var got []string
	for a := range recording.Rows[recording.Allocation](collected(t, records...)) {
		got = append(got, fmt.Sprintf("%c%d at %d", "+-"[a.Freed], a.Bytes, a.Time))
	}
	if want := "+10 at 1, -10 at 9, +5 at 11, -5 at 12, +6 at 12"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %s", got, want)
	}
}

// The IDs are those that CUPTI 13.0 gave for a graph with a kernel and two child graphs, one of which has a child too.
func TestNodesOfChildGraphsKeepTheirStacks(t *testing.T) {
	var records [][]byte
	for i, name := range []string{"top", "first", "second", "nested"} {
		id := uint32(i + 1)
		records = append(records, operatorRecord(id, name), stackRecord(id, 0, id),
			encode(wire.TypeNode, wire.Node{Node: uint64(id) << 32, Stack: id}))
	}
	records = append(records, encode(wire.TypeInstantiation, wire.Instantiation{Begins: 1}))
	const childNode = 99 << 32
	for _, copied := range [][2]uint64{
		{9 << 32, 1 << 32}, {10 << 32, 2 << 32}, {9<<32 | 1, childNode},
		{11 << 32, 3 << 32}, {12 << 32, 4 << 32}, {11<<32 | 1, childNode}, {9<<32 | 2, childNode},
	} {
		records = append(records, encode(wire.TypeNode, wire.Node{Node: copied[0], Original: copied[1]}))
	}
	records = append(records, encode(wire.TypeInstantiation, wire.Instantiation{}))
	for _, index := range []uint64{0, 3, 4, 6} {
		records = append(records, encode(wire.TypeWork, wire.Work{Start: 1, End: 2, Node: 9<<32 | index, Kind: wire.Kernel}))
	}
	f := collected(t, records...)
	var got []string
	for w := range recording.Rows[recording.Work](f) {
		got = append(got, f.Strings[f.Frames[f.Stacks[w.Capture].Frame].Name])
	}
	if want := []string{"top", "first", "second", "nested"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
