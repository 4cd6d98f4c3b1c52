"""Runs the thunks of a function that JAX would have traced on line 1 of this file."""

import ctypes

import cuda

xla = ctypes.CDLL("./xla.so")
MODULE = b"XlaModule:#prefix=jit(step),hlo_module=jit_step,program_id=3#"
COMMON = f"\n{__file__}:1[&lt;module&gt;]\n{__file__}:2:4[step]\n".encode()
DOT = b"Thunk:#name=Dense_0/dot_general,hlo_op=gemm.1,unique_hlo_op_id=7#"
FUSION = b"Thunk:#name=,hlo_op=loop_fusion.2#"
DOT_LOCATIONS = f"\n- {__file__}:3:8[layer]\n".encode()
FUSION_LOCATIONS = f"\n- {__file__}:5:8[layer] add\n- {__file__}:5:9[layer] tanh\n".encode()

xla.start()
xla.push_module(MODULE, COMMON)
xla.push_thunk(DOT, DOT_LOCATIONS)
for _ in range(40):
    xla.push_text(b"other")
cuda.tick(cuda.kernel("dot"))
for _ in range(41):
    xla.pop()
xla.push_text(b"Thunk:#hlo_op=command_buffer#")
cuda.driver.fake_set_capturing(True)
xla.push_thunk(FUSION, FUSION_LOCATIONS)
cuda.tick()
xla.pop()
cuda.driver.fake_set_capturing(False)
cuda.driver.fake_instantiate_capture(7)
cuda.driver.fake_launch_graph(7, cuda.kernel("graph"), 1, 1000)
xla.pop()
xla.pop()
cuda.tick(cuda.kernel("outside"))
xla.launch_on_own_thread(MODULE, COMMON, DOT, DOT_LOCATIONS)
xla.push_text(b"XlaCompile:#module=jit_step#")
xla.autotune_on_own_thread(ctypes.c_void_p(cuda.kernel("candidate")))
xla.pop()
xla.autotune_on_own_thread(ctypes.c_void_p(cuda.kernel("afterwards")))
cuda.synchronize()
