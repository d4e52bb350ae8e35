from setuptools import find_packages, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    name="gated",
    packages=find_packages(),
    ext_modules=[CppExtension("gated._C", ["csrc/gate.cpp"])],
    cmdclass={"build_ext": BuildExtension},
)
