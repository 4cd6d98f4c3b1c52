package grid

import (
	"slices"
	"strings"
	"testing"
)

func TestNamesThatDifferOnlyInTheMiddleStayApart(t *testing.T) {
	got := shortenApart([]string{
		"cudnn_sdpa_sm90_flash_bprop_wgmma_f16_kernel0_0", "cudnn_sdpa_sm90_flash_fprop_wgmma_f16_kernel0_0", "a_long_name_that_is_like_no_other_one", "short",
	}, 28)
	want := []string{"cudnn_s…_flash_bprop_wgmma_…", "cudnn_s…_flash_fprop_wgmma_…", "a_long_name_that…o_other_one", "short"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestLayout(t *testing.T) {
	p := Page{Width: 24}
	p.Gap()
	p.Paragraph(Warning, "Note: ", "two words /a/path/that/is/longer/than/a/line")
	p.Gap()
	p.Gap()
	p.Table([]string{"NAME", "N"}, [][]string{{"名前\x1b", "1,000"}})
	want := "Note: two words\n      /a/path/that/is/lo\n      nger/than/a/line\n\nNAME                   N\n名前\\x1b           1,000\n"
	if p.String() != want {
		t.Errorf("got\n%s\nwant\n%s", p.String(), want)
	}
	p = Page{Width: 24, Color: true}
	if p.Line(Bold, "x"); !strings.HasPrefix(p.String(), string(Bold)) {
		t.Errorf("got %q", p.String())
	}
}
