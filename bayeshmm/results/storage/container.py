"""The file itself: netCDF groups, written atomically and sealed with a checksum."""

import hashlib
import io
import os
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

FORMAT = "bayeshmm"
VERSION = 3

_HDF5 = b"\x89HDF\r\n\x1a\n"
# HDF5 can crash or hang on damaged bytes, so the checksum lies outside it, in a last line that
# netCDF readers ignore.
_SEAL = b"\nbayeshmm sha256 "
_SEAL_SIZE = len(_SEAL) + 64


def write(path: str | os.PathLike, groups: dict[str, "xr.Dataset"]) -> None:
    """Replace `path` with a whole file, or else leave it as it was."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save to {path}, which is not a file. Give a file's name.")
    content = _netcdf(groups)
    with tempfile.TemporaryDirectory(prefix=".bayeshmm-", dir=target.parent) as folder:
        draft = Path(folder, "fit.nc")
        with draft.open("wb") as file:
            file.write(content)
            file.write(seal(content))
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def seal(content: bytes | memoryview) -> bytes:
    """The last line of a file with this content."""
    return _SEAL + hashlib.sha256(content).hexdigest().encode()


def _netcdf(groups: dict[str, "xr.Dataset"]) -> bytes:
    """In memory, since HDF5 crashes the process when a write to the disk fails."""
    import h5netcdf
    from xarray.backends import H5NetCDFStore

    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        file.attrs.update(format=FORMAT, format_version=VERSION)
        for name, dataset in groups.items():
            dataset.dump_to_store(H5NetCDFStore(file.create_group(name), mode="w"))
    return buffer.getvalue()


def read(path: str | os.PathLike) -> dict[str, "xr.Dataset"]:
    """The groups of an intact file, in memory. ValueError says what is wrong with any other."""
    import h5py
    import xarray as xr

    with Path(path).expanduser().open("rb") as file:
        if (start := file.read(len(_HDF5))) != _HDF5:
            raise ValueError("It is not a saved fit, nor any netCDF-4 file, or it is damaged.")
        content = start + file.read()
    body, last = memoryview(content)[:-_SEAL_SIZE], content[-_SEAL_SIZE:]
    sealed = last.startswith(_SEAL)
    if sealed and seal(body) != last:
        raise ValueError("It is damaged: its checksum does not match. Restore it from a copy.")
    try:
        with h5py.File(io.BytesIO(content)) as opened:
            kind, version = opened.attrs.get("format"), opened.attrs.get("format_version", 0)
    except OSError, KeyError, RuntimeError:
        raise ValueError("It is truncated or damaged. Restore it from a copy.") from None
    if str(kind) != FORMAT:
        raise ValueError("It is a netCDF or HDF5 file, but not a fit saved by bayeshmm.")
    if (version := int(np.max(version))) > VERSION:
        raise ValueError(
            f"It has format version {version}, which is newer than this release reads "
            f"({VERSION}). Upgrade bayeshmm."
        )
    if not sealed:
        raise ValueError(
            "Its checksum is missing, so it is truncated or damaged, or another program has "
            "changed it. Restore it from a copy."
        )
    with xr.open_datatree(io.BytesIO(content), engine="h5netcdf", decode_cf=False) as tree:
        return {name: group.to_dataset().load() for name, group in tree.children.items()}
