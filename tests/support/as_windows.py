"""Run `python as_windows.py PROGRAM` to hold ffedge's own code to the rules that Windows has for files."""

import builtins
import fcntl
import os
import sys
import types
from pathlib import Path

PACKAGES = "ffboards", "ffexport", "ffmicro", "ffreport", "ffruntime", "fftrain"
UNIX_ONLY = "fcntl", "resource", "pwd", "grp", "termios"
real = types.SimpleNamespace(**{name: getattr(os, name) for name in ("open", "fsync", "rename", "replace")})
real_import, real_open = builtins.__import__, Path.open
windows = types.SimpleNamespace(**vars(sys) | {"platform": "win32"})


def is_ours(namespace):
    return (namespace or {}).get("__name__", "").partition(".")[0] in PACKAGES


def import_(name, namespace=None, *arguments, **options):
    if is_ours(namespace) and name in UNIX_ONLY:
        raise ModuleNotFoundError(name)
    return windows if is_ours(namespace) and name == "sys" else real_import(name, namespace, *arguments, **options)


def open_descriptor(path, *arguments, **options):
    if is_ours(sys._getframe(1).f_globals) and Path(path).is_dir():
        raise PermissionError(13, "A folder cannot be opened", path)
    return real.open(path, *arguments, **options)


def open_path(path, mode="r", buffering=-1, encoding=None, *arguments, **options):
    callers = sys._getframe(1), sys._getframe(2)
    if "b" not in mode and encoding in (None, "locale") and any(is_ours(frame.f_globals) for frame in callers):
        raise UnicodeError(f"{path} would be in the local code page")
    return real_open(path, mode, buffering, encoding, *arguments, **options)


def fsync(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(9, "Only a file that is open for writing can be flushed")
    real.fsync(descriptor)


def rename(source, target):
    if os.path.lexists(target):
        raise FileExistsError(17, "A rename replaces nothing", target)
    real.rename(source, target)


def replace(source, target, **options):
    if Path(target).is_dir():
        raise PermissionError(13, "A folder cannot be replaced", target)
    real.replace(source, target, **options)


builtins.__import__, Path.open = import_, open_path
os.open, os.fsync, os.rename, os.replace = open_descriptor, fsync, rename, replace
exec(sys.argv[1])
