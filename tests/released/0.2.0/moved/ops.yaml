# Gives each field of the manifest another value than its default.
namespace: moved
package: outer.moved_ops
python_dir: src
generated_dir: native/generated
include: [more/*.yaml]
build:
  cxx_flags: [-DMOVED]

ops:
  - func: first(Tensor x) -> Tensor
