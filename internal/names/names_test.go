package names

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/wattwarp/wattwarp/internal/sketch"
)

func TestMain(m *testing.M) { sketch.Main(m) }

func TestShort(t *testing.T) {
	for name, want := range map[string]string{
		"_Z4tickv":                             "tick",
		"nvjet_tst_128x256_64x4_1x2_h_bz_TNT":  "nvjet_tst_128x256_64x4_1x2_h_bz_TNT",
		"_Zbroken":                             "_Zbroken",
		"my kernel (v2) of two":                "my kernel (v2) of two",
		"void ns::scale<float, 4>(float*)":     "scale<float, 4>",
		"a::(anonymous namespace)::solve(int)": "solve",
		"Grid<int>::step(int)":                 "step",
		"void lib::Kernel2<gemm_128x64_nn>(gemm_128x64_nn::Params)":                                                             "Kernel2<gemm_128x64_nn>",
		"_ZN2at6native29vectorized_elementwise_kernelILi8ENS0_11FillFunctorIN3c108BFloat16EEESt5arrayIPcLm1EEEEviT0_T1_":        "elementwise<FillFunctor>",
		"void at::elementwise_kernel<4, at::bfloat16_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda(float)#1}>(int)":        "elementwise<bfloat16_copy>",
		"void cutlass::Kernel2<cutlass_80_gemm_nn>(cutlass_80_gemm_nn::Params)":                                                 "cutlass_80_gemm_nn",
		"void at::each<2ul, at::BinaryFunctor<float, float, float, at::MulFunctor<float> > >(int)":                              "each<MulFunctor>",
		"void at::each<128, (at::Mode)1, at::gpu_kernel_impl<at::tanh_cuda(at::TensorIteratorBase&)::{lambda(float)#1}> >(int)": "each<tanh_cuda>",
		"void at::norm<c10::BFloat16, float, unsigned int, false>(int)":                                                         "norm",
	} {
		if got := Short(Demangle(name)); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}

func TestAnyNameHasAShortOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringOfN(rapid.RuneFrom([]rune("a<>(): ,1")), 1, 14, -1).Draw(t, "name") + rapid.SampledFrom([]string{"", ")", "(int)"}).Draw(t, "end")
		if short := Short(name); short == "" || len(short) > len(name) {
			t.Fatalf("got %q", short)
		}
	})
}

func TestEscapes(t *testing.T) {
	const raw = "a\x1b\xff\u202e\u0085é"
	for got, want := range map[string]string{
		Printable(raw): `a\x1b\xff\u202e\u0085é`,
		Valid(raw):     "a\x1b\\xff\u202e\u0085é",
		Cell(" =1+1"):  "' =1+1",
		Cell("a=b"):    "a=b",
		InertJSON([]byte("\"\u009b\x7fé\"\n  ")): `"\u009b\u007fé"` + "\n  ",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if long := strings.Repeat("x", 1e5); Printable(long) != long {
		t.Error("a plain name was changed")
	}
}
