"""Importing the packages that the user asked for."""

import importlib
import importlib.util
import re
import sys
from typing import List, Optional, Tuple

from verify_base import PLANNED, Inconclusive, Mismatch, Reason, Skipped, summarize

NEEDS_GPU = (
    r"libcuda\.so|nvcuda\.dll|libnvidia-|\bNVML|no NVIDIA driver|(no|any) (CUDA|GPU)|CUDA.driver"
    r"|active drivers|InsufficientDriver|NoDevice|no kernel image"
    r"|(CUDA|GPU) (is )?(not |un)available|with CUDA enabled"
)
NEEDS_DISPLAY = r"\bDISPLAY\b|(connect to|open) (the )?(X server|display)|acquire X connection"
MISSING_LIBRARY = r"(lib[\w+.-]+\.so[\d.]*): cannot open shared object"
FFMPEG_LIBRARY = r"lib(av(util|codec|format|device|filter)|sw(scale|resample))\."


def import_modules(modules: List[str], has_gpu: bool) -> str:
    """Import a package's modules. This is the check `package:NAME`."""
    if not modules:
        raise Skipped("it has nothing to import")
    failures: List[Tuple[str, str]] = []
    for module in modules:
        try:
            importlib.import_module(module)
            if module == "xformers":
                require_attention_kernels()
        except (Mismatch, Inconclusive):
            raise
        except (Exception, SystemExit) as error:
            explained = torchcodec_error(chained_messages(error))
            if explained:
                raise explained from None
            failures.append((module, import_failure(module, error, has_gpu)))
    if not failures:
        return "imported " + ", ".join(modules)

    # Of several modules, none of which bears the package's name, one may be an optional part.
    error_type = Mismatch if len(failures) == len(modules) else Inconclusive
    module, cause = failures[0]
    raise error_type(f"import {module}: {cause}", error_text=f"{module}: {cause}")


def require_attention_kernels() -> None:
    """Raise an error if xformers was imported without the library that holds its kernels."""
    function = "memory_efficient_attention"
    if not hasattr(importlib.import_module("xformers.ops"), function):
        error_type = Mismatch if PLANNED["cuda"] else Inconclusive
        raise error_type("xformers.ops has no " + function, Reason.NO_ATTENTION_KERNELS)


def torchcodec_error(messages: str) -> Optional[Mismatch]:
    """Return why torchcodec could not load its libraries, or None if that is not what the messages say.

    It tries one library for each major version of FFmpeg, so all but one fail for the lack of that version.
    """
    if "Could not load libtorchcodec" not in messages:
        return None
    causes = MISSING_LIBRARY + r" file|(undefined symbol|Symbol not found): \w+|version .\w+[\d.]+. not found"
    for cause in re.finditer(causes, messages):
        if not re.match(FFMPEG_LIBRARY, cause.group()):
            return Mismatch("it cannot load its libraries: " + cause.group(), error_text=cause.group())
    return Mismatch("it finds no FFmpeg that it can load", Reason.NO_FFMPEG)


def import_failure(module: str, error: BaseException, has_gpu: bool) -> str:
    """Return why an import failed. Raise Skipped if it only needs a GPU or a display."""
    chain = chained_messages(error)
    summary = summarize(error)
    library = re.search(MISSING_LIBRARY, chain)
    if not has_gpu and re.search(NEEDS_GPU, chain, re.IGNORECASE):
        raise Skipped(f"importing {module} needs a GPU: {summary}", error_text=summary) from None
    if not library and re.search(NEEDS_DISPLAY, chain):
        raise Skipped(f"importing {module} needs a display: {summary}", error_text=summary) from None
    if library and library.group() not in summary:
        return f"{summary} ({library.group()})"
    return summary


def chained_messages(error: Optional[BaseException]) -> str:
    """Return the messages of an error and its causes. Packages often wrap the cause in advice."""
    messages: List[str] = []
    while error is not None and len(messages) < 10:
        messages.append(str(error))
        error = error.__cause__ or error.__context__
    return " ".join(messages)


def import_for_project(names: List[str], has_gpu: bool, device: str) -> str:
    """Import what the project's code takes from one top-level module. This is the check `imports:MODULE`."""
    top = names[0].partition(".")[0]
    if importlib.util.find_spec(top) is None:
        # It may be for one script only, or be put on the path in some other way.
        raise Inconclusive(f"the project imports {top}, and no installed package has it")
    failures = []
    for name in names:
        try:
            import_name(name)
        except (Exception, SystemExit) as error:
            failures.append((name, import_failure(name, error, has_gpu)))
    if failures:
        by_cause = {cause: name for name, cause in reversed(failures)}
        details = [f"import {name}: {cause}" for cause, name in by_cause.items()]
        raise Mismatch("; ".join(details[:3]), error_text=details[0])
    return "imported " + ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def import_name(name: str) -> None:
    """Do what `from PARENT import LAST` does."""
    parent, _, last = name.rpartition(".")
    if not parent:
        importlib.import_module(name)
    elif not hasattr(__import__(parent, fromlist=[last]), last) and name not in sys.modules:
        raise ImportError(f"cannot import name '{last}' from '{parent}'")
