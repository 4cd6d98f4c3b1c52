package project

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/wattwarp/wattwarp/internal/format/chunk"
	"github.com/wattwarp/wattwarp/recording"
)

// digest has one checksum for each field, over all of its values, so that adding a field changes no existing checksum.
type digest map[string]uint32

func (d digest) add(path string, v reflect.Value) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Invalid:
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				d.add(path+"."+field.Name, value)
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			d.add(path, v.Index(i))
		}
	default:
		d[path] = crc32.Update(d[path], crc32.IEEETable, fmt.Appendf(nil, "%#v,", v))
	}
}

func addRows[T recording.Row](t *testing.T, d digest, f *recording.File) {
	for row, err := range recording.Rows[T](f) {
		if err != nil {
			t.Fatal(err)
		}
		d.add(reflect.TypeFor[T]().Name(), reflect.ValueOf(row))
	}
}

// releasedFiles returns the recordings in testdata, without their extension. vN.ww is from the first release with version N
// of the format, and each vN-TOPIC.ww has what a later release added to that version.
func releasedFiles(t *testing.T) (names []string) {
	for version := 1; version <= chunk.Version; version++ {
		first := fmt.Sprint("testdata/v", version)
		later, err := filepath.Glob(first + "-*.ww")
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, first)
		for _, path := range later {
			names = append(names, strings.TrimSuffix(path, ".ww"))
		}
	}
	return names
}

// testdata has real recordings of each release, and what the release that wrote them read from them.
// Neither is ever changed.
func TestEveryReleasedRecordingStillOpensWhole(t *testing.T) {
	for _, name := range releasedFiles(t) {
		f, err := recording.Open(name + ".ww")
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		got, want := digest{}, digest{}
		got.add("File", reflect.ValueOf(f))
		for _, add := range []func(*testing.T, digest, *recording.File){
			addRows[recording.Work], addRows[recording.Call], addRows[recording.Marker], addRows[recording.Overhead],
			addRows[recording.ContextEvent],
			addRows[recording.Loss], addRows[recording.Clock], addRows[recording.Power], addRows[recording.Energy],
			addRows[recording.Status],
			addRows[recording.Count], addRows[recording.Hole], addRows[recording.Hold], addRows[recording.Switch],
			addRows[recording.Exact], addRows[recording.HostSample], addRows[recording.Allocation], addRows[recording.Stall],
		} {
			add(t, got, f)
		}
		frozen, err := os.ReadFile(name + ".json")
		if errors.Is(err, fs.ErrNotExist) {
			frozen, _ = json.MarshalIndent(got, "", "")
			t.Fatal(errors.Join(fmt.Errorf("%s.json was missing, and is now written; commit it", name),
				os.WriteFile(name+".json", append(frozen, '\n'), 0o666)))
		}
		if err := errors.Join(err, json.Unmarshal(frozen, &want)); err != nil {
			t.Fatal(err)
		}
		for field, sum := range want {
			if got[field] != sum {
				t.Errorf("%s.ww: %s is no longer read as it was", name, field)
			}
		}
	}
}
