"""Installs featjax, with `configs/` inside the package as `featjax.presets`."""

from setuptools import find_packages, setup

setup(
    name="featjax",
    description="What shapes a network's representations: data, architecture or learning rule?",
    python_requires=">=3.11",
    packages=[*find_packages(include=["featjax", "featjax.*"]), "featjax.presets"],
    package_dir={"featjax.presets": "configs"},
    package_data={"featjax": ["py.typed"]},
    install_requires=[
        "absl-py>=2.1",
        "charset-normalizer>=3.3",
        "filelock>=3.13",
        "flax>=0.12",
        "h5netcdf[h5py]>=1.8",
        "jax>=0.10",
        "jaxlib>=0.10",
        "matplotlib>=3.9",
        "ml-collections>=1.0",
        "numpy>=2.0",
        "openpyxl>=3.1",
        "optax>=0.2.5",
        "pillow>=10.1",
        "psutil>=5.9",
        "safetensors>=0.4",
        "scikit-learn>=1.7",
        "scipy>=1.13",
        "tqdm>=4.66",
        "xarray>=2025.9",
    ],
    extras_require={
        "dev": [
            "build",
            "ipykernel",
            "ipywidgets",
            "mypy",
            "nbclient",
            "pytest",
            "pytest-xdist",
            "ruff",
            "threadpoolctl",
        ],
        "notebook": ["ipywidgets>=7.7"],
        # Peers, for the benchmarks and for making the tests' parity values.
        "peers": ["huggingface-hub", "rsatoolbox", "torch", "torchvision"],
        "cuda": ["jax[cuda13]>=0.10"],
        "cuda12": ["jax[cuda12]>=0.10"],
        "tpu": ["jax[tpu]>=0.10"],
    },
    entry_points={"console_scripts": ["featjax = featjax.cli:main"]},
)
