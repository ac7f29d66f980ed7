"""Installs featjax, with `configs/` inside the package as `featjax.presets`."""

import itertools
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

KERNEL = Path("featjax/kernels")
X86 = {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mfma"]}
INSTRUCTION_SETS = {"x86_64": X86, "amd64": X86, "aarch64": {"neon": []}, "arm64": {"neon": []}}
FLAGS = ["-std=gnu11", "-O2", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-ftree-vectorize"]
KINDS = {
    "0": ("kernel.c", [("NETWORK_LANES", "0")]),
    "1": ("kernel.c", [("NETWORK_LANES", "1")]),
    "online": ("online.c", []),
}


class BuildKernel(build_ext):
    """Links every variant of the kernels into one library, which ctypes loads."""

    def build_extension(self, extension):
        sets = INSTRUCTION_SETS.get(platform.machine().lower())
        if not sets or self.compiler.compiler_type == "msvc":
            raise CompileError("the kernel needs GCC or Clang, on x86-64 or 64-bit Arm")

        def compiled(variant):
            name, real, kind = variant
            entry = f"featjax_{name}_{real}_{kind}"
            source, options = KINDS[kind]
            return self.compiler.compile(
                [(KERNEL / source).as_posix()],
                str(Path(self.build_temp, entry)),
                [("ADVANCE", entry), ("REAL", real), *options],
                extra_postargs=[*FLAGS, *sets[name]],
            )[0]

        variants = itertools.product(sets, ("float", "double"), KINDS)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            extension.extra_objects = list(pool.map(compiled, variants))
        super().build_extension(extension)


setup(
    name="featjax",
    description="What shapes a network's representations: data, architecture or learning rule?",
    python_requires=">=3.11",
    packages=[*find_packages(include=["featjax", "featjax.*"]), "featjax.presets"],
    package_dir={"featjax.presets": "configs"},
    package_data={"featjax": ["py.typed", "*.pyi"], "featjax.experiment": ["*.html"]},
    ext_modules=[
        Extension(
            "featjax.kernels._kernel",
            [(KERNEL / "kernel.c").as_posix()],
            depends=[path.as_posix() for path in KERNEL.glob("*.[ch]")],
            libraries=["m"],
            optional=True,  # Without a compiler, featjax uses its portable back end.
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildKernel},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
    install_requires=[
        "absl-py>=2.1",
        "charset-normalizer>=3.4",
        "filelock>=3.13",
        "flax>=0.12.7",
        "h5netcdf[h5py]>=1.8",
        "huggingface-hub>=0.34",
        "jax>=0.10",
        "jaxlib>=0.10",
        "jaxtyping>=0.3",
        "jinja2>=3.1",
        "lazy-loader>=0.4",
        "matplotlib>=3.9",
        "ml-collections>=1.0",
        "numpy>=2.2",
        "openpyxl>=3.1",
        "optax>=0.2.8",
        "pandas>=2.2.2",
        "pillow>=11.3",
        "platformdirs>=4.5",
        "psutil>=5.9",
        "safetensors>=0.4",
        "scikit-learn>=1.7",
        "scipy>=1.15",
        "threadpoolctl>=3.1",
        "tqdm>=4.66",
        "xarray>=2025.9",
    ],
    extras_require={
        "dev": [
            "build",
            "furo",
            "import-linter",
            "ipykernel",
            "ipywidgets",
            "mypy",
            "myst-parser",
            "nbclient",
            "pytest",
            "pytest-xdist",
            "ruff",
            "sphinx>=8",
        ],
        "notebook": ["ipywidgets>=7.7"],
        # For probing models other than AlexNet and the ResNets.
        "torch": [
            "sentencepiece",
            "timm>=1.0.16",
            "torch>=2.9",
            "torchvision",
            "transformers>=4.50",
        ],
        # Peers, for the benchmarks and for making the tests' parity values.
        "peers": ["rsatoolbox", "timm", "torch", "torchvision", "transformers"],
        "cuda": ["jax[cuda13]>=0.10"],
        "cuda12": ["jax[cuda12]>=0.10"],
        "tpu": ["jax[tpu]>=0.10"],
    },
    entry_points={"console_scripts": ["featjax = featjax.cli:main"]},
)
