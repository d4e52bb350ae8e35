"""A decorated kernel is an op of its own name. Keywords are the keys of its YAML entry."""

FAULTS = {}  # the check that must catch it, by op
RIGHT = []
ENTRIES = []

ROWS = {"x, result": "T[N, D]"}
PAIR = {"x, y, result": "T[N, D]"}
REDUCED = {"x": "T[N, D]", "result": "T[N]"}
PRODUCT = {"a": "T[M, K]", "b": "T[K, N]", "result": "T[M, N]"}
FLOATS = ["float32", "float64", "float16", "bfloat16"]


def _register(
    kernel, arguments, returns="Tensor", tensors=ROWS, reference=None, existing=False, **keys
):
    path = f"{kernel.__module__}:{kernel.__name__}"
    entry = {"func": f"{kernel.__name__}({arguments}) -> {returns}", "tensors": tensors}
    if reference:
        kernel.reference = reference
        entry["reference"] = f"{path}.reference"
    ENTRIES.append(
        entry | ({"existing": path} if existing else {"dispatch": {"CPU, CUDA": path}}) | keys
    )
    return kernel


def fault(check, arguments="Tensor x", **keys):
    def register(kernel):
        FAULTS[kernel.__name__] = check
        return _register(kernel, arguments, **keys)

    return register


def right(arguments="Tensor x", **keys):
    def register(kernel):
        RIGHT.append(kernel.__name__)
        return _register(kernel, arguments, **keys)

    return register
