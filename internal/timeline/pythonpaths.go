package timeline

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/wattwarp/wattwarp/recording"
)

// frameworkPackages are the Python packages whose lines are never the user's. Model libraries are not among them.
// The list includes what the frameworks' compilers use, and wrappers such as tqdm that would hide the calling line.
const frameworkPackages = `torch|functorch|jax|jaxlib|jax_plugins|cupy|cupyx|cupy_backends|triton|numba|numba_cuda|` +
	`numpy|cuda|nvidia|nvtx|torchgen|sympy|mpmath|gmpy2|networkx|jinja2|markupsafe|filelock|optree|llvmlite|ml_dtypes|` +
	`opt_einsum|einops|tqdm|wattwarp`

// standardModules and standardPackages name the parts of the standard library that are written in Python. Parts with names
// that a script is likely to have, such as test, trace and profile, are left out.
const (
	standardModules = `_collections_abc|_compression|_py_abc|_py_warnings|_pydatetime|_pydecimal|_pyio|_sitebuiltins|` +
		`_strptime|_threading_local|_weakrefset|abc|annotationlib|argparse|ast|base64|bdb|bisect|bz2|cProfile|calendar|` +
		`codecs|codeop|configparser|contextlib|contextvars|copy|copyreg|csv|dataclasses|datetime|decimal|difflib|dis|` +
		`doctest|enum|filecmp|fileinput|fnmatch|fractions|functools|genericpath|getpass|gettext|glob|graphlib|gzip|` +
		`hashlib|heapq|hmac|inspect|io|ipaddress|linecache|locale|lzma|mimetypes|ntpath|numbers|opcode|operator|optparse|` +
		`os|pathlib|pdb|pickle|pickletools|pkgutil|platform|posixpath|pprint|pstats|pydoc|queue|random|re|reprlib|runpy|` +
		`sched|secrets|selectors|shelve|shlex|shutil|signal|site|socket|socketserver|sre_compile|sre_parse|ssl|stat|` +
		`statistics|string|struct|subprocess|sysconfig|tarfile|tempfile|textwrap|threading|timeit|tokenize|traceback|` +
		`tracemalloc|types|typing|uuid|warnings|wave|weakref|zipfile|zipimport`
	standardPackages = `_pyrepl|asyncio|collections|concurrent|ctypes|email|encodings|html|http|importlib|json|logging|` +
		`multiprocessing|pathlib|re|sqlite3|string|sysconfig|tomllib|unittest|urllib|xml|xmlrpc|zipfile|zoneinfo`
)

var (
	// installedFramework also matches the relative paths that torch.profiler writes.
	installedFramework = regexp.MustCompile(`(^|(^|/)(site|dist)-packages/)(` + frameworkPackages + `)/`)
	// frameworkRoot finds the folder of a framework that was built from source, by files that only the framework has.
	frameworkRoot = regexp.MustCompile(`^(.*/torch/)(nn/modules/module|_tensor|_ops)\.py$|^(.*/jax/)_src/|` +
		`^(.*/triton/)runtime/jit\.py$|^(.*/cupy/)_core/`)
	// standardLibrary also matches the paths that torch.profiler writes, which are relative to an entry of sys.path.
	standardLibrary = regexp.MustCompile(`(^|/)lib(64)?/python3\.\d+t?/|^<frozen |` +
		`^(` + standardModules + `)\.py$|^(` + standardPackages + `)/`)
	packagesFolder = regexp.MustCompile(`/(site|dist)-packages/`)
	// generatedCode matches the files that Inductor and torch.fx write.
	generatedCode = regexp.MustCompile(`(^|/)torchinductor_[^/]*/|(^|/)[a-z0-9]{2}/c[a-z0-9]{51}\.py$|^<eval_with_key>`)

	rolesInFrameworks = map[role]*regexp.Regexp{
		roleOptimizer:      regexp.MustCompile(`(^|/)torch/optim/`),
		roleAutograd:       regexp.MustCompile(`(^|/)torch/autograd/__init__\.py$`),
		roleDataLoader:     regexp.MustCompile(`(^|/)torch/utils/data/`),
		roleCustomFunction: regexp.MustCompile(`(^|/)torch/autograd/function\.py$`),
		roleDynamoWrapper:  regexp.MustCompile(`(^|/)torch/_dynamo/(eval_frame|external_utils)\.py$`),
		roleGraphRunner:    regexp.MustCompile(`(^|/)torch/(_functorch/_?aot_autograd|_dynamo/backends/|fx/graph_module\.py$)`),
		roleKernelLauncher: regexp.MustCompile(`(^|/)torch/_inductor/(runtime/)?triton_heuristics\.py$`),
		roleCompiler: regexp.MustCompile(`(^|/)(torch/_dynamo/convert_frame|` +
			`torch/_inductor/(compile_fx|async_compile|runtime/benchmarking)|` +
			`triton/compiler/compiler|jax/_src/compiler|cupy/cuda/compiler|numba/(cuda/|core/)compiler)\.py$`),
	}
)

// pythonPaths classifies Python source files by their paths.
type pythonPaths struct {
	// roots has the folders of frameworks.
	roots []string
	roles map[recording.StringID]role
	// frameworks has the package of each file that is in a framework.
	frameworks map[recording.StringID]string
}

func newPythonPaths(f *recording.File) *pythonPaths {
	p := &pythonPaths{roles: map[recording.StringID]role{}, frameworks: map[recording.StringID]string{}}
	for i := range f.Frames {
		if frame := &f.Frames[i]; frame.Kind == recording.FramePython {
			p.roles[frame.File] = 0
		}
	}
	for file := range p.roles {
		if m := frameworkRoot.FindStringSubmatch(f.Strings[file]); m != nil {
			p.roots = append(p.roots, m[1]+m[3]+m[4]+m[5])
		}
	}
	slices.Sort(p.roots)
	p.roots = slices.Compact(p.roots)
	for file := range p.roles {
		framework := p.frameworkOf(f.Strings[file])
		if framework != "" {
			p.frameworks[file] = framework
		}
		p.roles[file] = classifyPython(f.Strings[file], framework != "")
	}
	return p
}

func (p *pythonPaths) roleOf(f *recording.File, frame *recording.Frame) role {
	roles, function := p.roles[frame.File], f.Strings[frame.Name]
	if strings.HasSuffix(function, ".forward") || strings.HasSuffix(function, "closure") {
		roles |= roleForward
	}
	// This file also has the wrappers through which compiled code runs, such as the one that replays CUDA graphs.
	isWrapper := strings.HasSuffix(f.Strings[frame.File], "/compile_fx.py") && !strings.Contains(function, "compile")
	// Programs that compile nothing import a compiler too, as PyTorch's optimizers do.
	if isWrapper || function == "<module>" {
		roles &^= roleCompiler
	}
	if function == "<module>" && installedFramework.MatchString(f.Strings[frame.File]) {
		roles |= roleFrameworkImport
	}
	return roles
}

// frameworkOf returns the framework's package that a file is in, or "". The names of the folders above it do not count.
func (p *pythonPaths) frameworkOf(file string) string {
	if m := installedFramework.FindStringSubmatch(file); m != nil {
		return m[len(m)-1]
	}
	for _, root := range p.roots {
		if strings.HasPrefix(file, root) {
			return path.Base(root)
		}
	}
	return ""
}

func classifyPython(file string, inFramework bool) (roles role) {
	switch {
	case inFramework:
		for r, pattern := range rolesInFrameworks {
			if pattern.MatchString(file) {
				roles |= r
			}
		}
		return roles
	case generatedCode.MatchString(file):
		return roleGraphRunner
	case file == "", standardLibrary.MatchString(file) && !packagesFolder.MatchString(file):
		return 0
	case file == "<string>":
		return roleOwn | roleString
	}
	return roleOwn
}
