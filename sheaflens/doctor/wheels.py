"""Versions and CUDA clashes, from package metadata alone: a clash may stop the imports."""

import os
import platform
import re
from collections.abc import Iterator, Mapping
from importlib import metadata

from sheaflens.doctor.check import Check
from sheaflens.version import VERSION

Packages = Mapping[str, metadata.Distribution]

SHOWN = ("torch", "jax", "jaxlib", "transformers", "accelerate", "bitsandbytes", "numpy")
NVIDIA_WHEEL = re.compile(r"(nvidia-[a-z0-9-]+)-cu(\d\d)\b")


def installed() -> Packages:
    """By normalised name. Of two with one name, the first on the path is the one imported."""
    found = reversed(list(metadata.distributions()))
    return {_normalised(name): each for each in found if (name := each.metadata["Name"])}


def check_wheels(packages: Packages) -> Iterator[Check]:
    versions = [f"sheaflens {VERSION}", f"Python {platform.python_version()}"]
    versions += [f"{name} {packages[name].version}" for name in SHOWN if name in packages]
    yield Check("ok", "versions", ", ".join(versions))
    if missing := [name for name in SHOWN if name not in packages]:
        yield Check("fault", "versions", f"Missing: {', '.join(missing)}.", "Reinstall sheaflens.")
    if "gudhi" not in packages:
        finding = "gudhi is missing, as on Linux for ARM. Only the topology study needs it."
        yield Check("warning", "versions", finding, "conda install -c conda-forge gudhi")
    cuda, plugins = torch_cuda(packages), jax_plugins(packages)
    clashes = [*_plugins(packages, cuda), *_libraries(packages), *_bitsandbytes(packages, cuda)]
    for finding, fix in clashes:
        yield Check("fault", "CUDA wheels", finding, fix)
    if not clashes:
        builds = f"torch {cuda or 'none'}, JAX {max(plugins, default='none')}"
        yield Check("ok", "CUDA wheels", f"No clash. CUDA versions: {builds}.")


def torch_cuda(packages: Packages) -> int | None:
    """The CUDA major version of the torch wheel: in its tag, or else in the wheels it brought."""
    if "torch" not in packages:
        return None
    if tag := packages["torch"].version.partition("+")[2]:
        return int(found[1]) if (found := re.match(r"cu(\d\d)", tag)) else None
    needs = (NVIDIA_WHEEL.match(_normalised(need)) for need in packages["torch"].requires or ())
    return next((int(need[2]) for need in needs if need and need[0] in packages), None)


def jax_plugins(packages: Packages) -> list[int]:
    """The CUDA major versions that JAX has a plugin for."""
    found = (re.fullmatch(r"jax-cuda(\d\d)-(plugin|pjrt)", name) for name in packages)
    return sorted({int(name[1]) for name in found if name})


def jax_install(cuda: int | None) -> str:
    return f'pip install -U "jax[cuda{cuda or 13}]"'


def _plugins(packages: Packages, cuda: int | None) -> Iterator[tuple[str, str]]:
    plugins = jax_plugins(packages)
    kept = cuda or max(plugins, default=None)
    for major in plugins:
        names = [name for name in sorted(packages) if name.startswith(f"jax-cuda{major}-")]
        if major != kept:
            other = "torch is built" if cuda else "it has another"
            yield (
                f"JAX has a plugin for CUDA {major}, but {other} for CUDA {kept}. The libraries "
                "that load first serve both, so the order of imports can hide the GPU.",
                f"pip uninstall {' '.join(names)}; {jax_install(kept)}",
            )
        elif "jaxlib" in packages:
            version = packages["jaxlib"].version
            if stale := [name for name in names if packages[name].version != version]:
                yield (
                    f"{stale[0]} is {packages[stale[0]].version}, but jaxlib is {version}, and "
                    "they only work as a pair.",
                    jax_install(kept),
                )


def _libraries(packages: Packages) -> Iterator[tuple[str, str]]:
    """Wheels that differ only in their -cuNN ending install into the same folder."""
    wheels = [found for name in sorted(packages) if (found := NVIDIA_WHEEL.fullmatch(name))]
    stems = [wheel[1] for wheel in wheels]
    if twins := [wheel for wheel in wheels if stems.count(wheel[1]) > 1]:
        kept = torch_cuda(packages) or max(int(wheel[2]) for wheel in twins)
        names = [wheel[0] for wheel in twins]
        again = [f"{w[0]}=={packages[w[0]].version}" for w in twins if int(w[2]) == kept]
        yield (
            f"{', '.join(names)} overwrite each other's files.",
            f"pip uninstall {' '.join(names)}" + f"; pip install {' '.join(again)}" * bool(again),
        )


def _bitsandbytes(packages: Packages, cuda: int | None) -> Iterator[tuple[str, str]]:
    if not cuda or "bitsandbytes" not in packages:
        return
    forced = os.environ.get("BNB_CUDA_VERSION")
    if forced and not forced.startswith(str(cuda)):
        yield (
            f"BNB_CUDA_VERSION={forced} makes bitsandbytes load another CUDA than torch's {cuda}.",
            "Unset BNB_CUDA_VERSION.",
        )
    built = [file.name for file in packages["bitsandbytes"].files or ()]
    if built and not any(name.startswith(f"libbitsandbytes_cuda{cuda}") for name in built):
        yield (
            f"bitsandbytes {packages['bitsandbytes'].version} has no library for torch's CUDA "
            f"{cuda}, so quantised models cannot run on the GPU.",
            "pip install -U bitsandbytes",
        )


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
