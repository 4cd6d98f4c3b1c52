package wire

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/wattwarp/wattwarp/internal/testutil/fake"
)

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

func snake(name string) string { return strings.ToLower(wordStart.ReplaceAllString(name, "${1}_$2")) }

func TestGoMirrorsTheHeader(t *testing.T) {
	var facts fake.Facts
	facts.Line(`#include "wire.h"`)
	structs := []any{
		Message{}, &Drops{}, &Shared{}, &Chunk{}, Head{}, Name{}, Device{}, Context{}, Work{}, Call{}, Marker{},
		Overhead{}, Clock{}, Problem{}, Measurement{}, &Control{}, Switch{},
		Symbol{}, Frame{}, Stack{}, Sample{}, Capture{}, Instantiation{}, Node{}, Memory{}, Argument{},
		StallReason{}, LineTable{}, Stalls{}, StallCount{}, StallRead{},
	}
	for _, s := range structs {
		_, name, _ := strings.Cut(fmt.Sprintf("%T", s), ".")
		facts.Struct("struct ww_"+snake(name), s, snake)
	}
	for _, file := range []string{"wire.go", "records.go", "origins.go", "stalls.go"} {
		syntax, err := parser.ParseFile(token.NewFileSet(), file, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(syntax) {
			if constant, ok := node.(*ast.ValueSpec); ok {
				name := strings.TrimPrefix(constant.Names[0].Name, "Type")
				facts.Equal("WW_"+strings.ToUpper(snake(name)), constant.Values[0].(*ast.BasicLit).Value)
			}
		}
	}
	facts.Equal("sizeof(struct ww_shared) <= WW_SHARED_BYTES", 1)
	facts.Check(t)

	header, err := os.ReadFile(fake.Source("agent/csrc/wire.h"))
	if n := strings.Count(string(header), "\nstruct "); err != nil || n != len(structs) {
		t.Errorf("the header has %d structs, and %d are checked (%v)", n, len(structs), err)
	}
}
