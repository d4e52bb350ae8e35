from setuptools import find_packages, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

setup(
    name="soft",
    packages=find_packages("src"),
    package_dir={"": "src"},
    ext_modules=[CppExtension("soft._C", ["native/shrink.cpp"])],
    cmdclass={"build_ext": BuildExtension},
)
