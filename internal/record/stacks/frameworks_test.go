package stacks

import (
	"fmt"
	"strings"
	"testing"
)

func TestFusedOperatorsComeFromACallsOwnComment(t *testing.T) {
	const wrapper = `# Topologically Sorted Source Nodes: [y], Original ATen: [aten.add]
# Source node to ATen node mapping:
triton_poi_fused_add_0 = async_compile.triton('triton_', '''
def call(args):
    buf0 = empty_strided_cuda((8, ), (1, ), torch.float32)
    # Source Nodes: [y, z], Original ATen: [aten.add, aten.relu]
    triton_poi_fused_add_0_xnumel = s0*s1
    stream0 = get_cuda_stream(0)
    triton_poi_fused_add_0.run(buf0, stream=stream0)
    triton_poi_fused_1.run(buf0, stream=stream0)
    # Topologically Sorted Source Nodes: [linear], Original ATen: [aten.t, aten.addmm]
    # [Provenance debug handles] extern_kernels.addmm:2
    extern_kernels.addmm(arg1_1, buf0, out=buf1)
    # Unsorted Source Nodes: [], Original ATen: [_c10d_functional.all_reduce, flex_attention]
    buf2 = torch.ops._c10d_functional.all_reduce.default(buf1, 'sum', '0')
    # Topologically Sorted Source Nodes: [], Original ATen: []
    aten.randint.low_out(0, 9, [2], out=buf0)
    # Topologically Sorted Source Nodes: [a], Original ATen: [aten.sort]
    buf3 = buf2[0]
    triton_for_fused_2.run(buf3, stream=stream0)
    # Topologically Sorted Source Nodes: [s], Original ATen: [aten.cumsum]
    workspace_0 = empty_strided_cuda((64, ), (1, ), torch.uint8)
    workspace_0.zero_()
    raw_stream0 = get_raw_stream(0)
    triton_spl_fused_cumsum_3.run(buf3, workspace_0, stream=raw_stream0)`
	got := fmt.Sprint(findFusedOperators(strings.Split(wrapper, "\n")))
	want := "map[9:aten::add, aten::relu 13:aten::t, aten::addmm 15:_c10d_functional::all_reduce, higher_order::flex_attention " +
		"25:aten::cumsum]"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestXLAFrames(t *testing.T) {
	const (
		outside = "\n/a.py:20[&lt;module&gt;]\n/a.py:12:4[main]\n"
		step    = "XlaModule:#prefix=jit(step),hlo_module=jit_step,program_id=1#"
		fusion  = "Thunk:#name=,hlo_op=fusion.1#"
	)
	for _, c := range []struct {
		about, module, common, thunk, locations string
		wholeStack                              bool
		want                                    string
	}{
		{"the frames of the first call are left out", step, outside, "Thunk:#name=a/transpose[p=(1, 0)],hlo_op=t.1#",
			"\n- /a.py:5:1[Trainer.step]\n-- /my: b.py:2[f]\n", false, "/a.py:5 Trainer.step; /my: b.py:2 f; transpose"},
		{"a thread of XLA's own has no other frames", step, outside, fusion, "\n- /a.py:5[step] neg\n", true,
			"/a.py:20 <module>; /a.py:12 main; /a.py:5 step; neg"},
		{"a lambda", "XlaModule:#hlo_module=jit__lambda#", outside, fusion,
			"\n- /a.py:5[main.&lt;locals&gt;.&lt;lambda&gt;] neg\n",
			false, "/a.py:5 main.<locals>.<lambda>; neg"},
		{"the costly operator decides", step, outside, fusion,
			"\n- /a.py:5[step] add\n- /a.py:5[step] mul\n- /a.py:6[step]\n-- /b.py:2[f] jit(_var)\n-- /b.py:3[f] x/reduce_sum\n", false,
			"/a.py:6 step; /b.py:3 f; add, mul, reduce_sum"},
		{"the line with most operators decides", step, outside, fusion,
			"\n- /a.py:5[step] add\n- /a.py:6[step] exp\n- /a.py:6[step] add\n",
			false, "/a.py:6 step; add, exp"},
		{"JAX's own function with one operator", "XlaModule:#prefix=jit(add)/add,hlo_module=jit_add,program_id=1#", "", fusion,
			"\n- /a.py:20[&lt;module&gt;]\n-- /a.py:12[main]\n", false, "add"},
		{"JAX's own function with two operators", "XlaModule:#hlo_module=jit_std#", "\n/a.py:20[&lt;module&gt;]\n", fusion,
			"\n- /a.py:12[main] sub\n- /a.py:12[main] square\n", false, "sub, square"},
		{"a function without a frame of its own", "XlaModule:#hlo_module=jit_apply#", outside, fusion,
			"\n- /a.py:3[MLP.__call__]\n-- /a.py:1[f] tanh\n", false, "/a.py:3 MLP.__call__; /a.py:1 f; tanh"},
		{"a product's name on a reshape", step, outside, "Thunk:#hlo_op=fusion.96,unique_hlo_op_id=2#",
			"\n- /a.py:5[step] dot_general\n- /a.py:6[step] exp\n- /a.py:6[step] sub\n", false, "/a.py:6 step; dot_general, exp, sub"},
		{"a product with an epilogue", step, outside, "Thunk:#hlo_op=gemm_fusion_dot.1,unique_hlo_op_id=2#",
			"\n- /a.py:5[step] dot_general\n- /a.py:6[step] exp\n- /a.py:6[step] sub\n", false, "/a.py:5 step; dot_general, exp, sub"},
		{"a loop", step, outside, "Thunk:#name=while,hlo_op=while.4#", "\n- /a.py:5[step]\n-- /a.py:2[body] body/dot_general\n" +
			"- /a.py:5[step] cond/lt\n", false, "/a.py:5 step; while"},
		{"no metadata", step, "", "Thunk:#hlo_op=copy.3.1,unique_hlo_op_id=2#", "\n", false, "copy"},
		{"damaged", "", "x", "", "[error]\n--- /a.py:1\n- /a.py:99999999999\n- /a.py:1", true, "thunk"},
	} {
		p := &Process{r: &Recorder{}, sourceView: &sourceView{}}
		var got []string
		s := &symbol{name: c.thunk + "\x00" + c.module, file: c.common, data: []byte(c.locations)}
		for _, f := range p.xlaFrames(s, c.wholeStack) {
			if f.file != "" {
				f.name = fmt.Sprintf("%s:%d %s", f.file, f.line, f.name)
			}
			got = append(got, f.name)
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("%s: got %q, want %s", c.about, got, c.want)
		}
	}
}
