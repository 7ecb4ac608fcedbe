"""Pick the PyTorch build that runs on a machine, lock it, install it and prove it.

Each function is the command of the same name, and takes that command's flags as keywords:

    >>> import envgen
    >>> planned = envgen.plan(gpus=["GTX 1080 Ti"], driver="580.65", platform="linux-x86_64")
    >>> planned.targets[0].accelerator
    'cu126'

Failures are subclasses of `EnvgenError`. Nothing is printed unless a `progress` reporter is passed.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from envgen.diagnosis.cures import Cure as Cure
    from envgen.diagnosis.registry import Diagnosis as Diagnosis
    from envgen.errors import BadInput as BadInput
    from envgen.errors import DriverBroken as DriverBroken
    from envgen.errors import EnvgenError as EnvgenError
    from envgen.errors import InstallFailed as InstallFailed
    from envgen.errors import Interrupted as Interrupted
    from envgen.errors import LockFailed as LockFailed
    from envgen.errors import NoBuild as NoBuild
    from envgen.errors import NodeUnreachable as NodeUnreachable
    from envgen.errors import SourceFailed as SourceFailed
    from envgen.errors import Stale as Stale
    from envgen.errors import VerificationFailed as VerificationFailed
    from envgen.findings import Finding as Finding
    from envgen.host.model import Detection as Detection
    from envgen.host.model import Gpu as Gpu
    from envgen.host.model import Host as Host
    from envgen.importing.model import ImportChange as ImportChange
    from envgen.installing.checks import Verified as Verified
    from envgen.installing.lookup import Listed as Listed
    from envgen.installing.saving import Created as Created
    from envgen.locking.changes import Change as Change
    from envgen.locking.results import Planned as Planned
    from envgen.locking.results import Written as Written
    from envgen.mending.result import Mended as Mended
    from envgen.nodes.model import NodeGroup as NodeGroup
    from envgen.nodes.model import Survey as Survey
    from envgen.nodes.model import UnreachableNode as UnreachableNode
    from envgen.probing.ranking import Source as Source
    from envgen.progress import Progress as Progress
    from envgen.resolve.overview import Cell as Cell
    from envgen.resolve.request import Request as Request
    from envgen.resolve.target import Target as Target
    from envgen.scanning.scan import Difference as Difference
    from envgen.session.imported import Imported as Imported
    from envgen.sources.cache_upkeep import CachedFile as CachedFile
    from envgen.verification.report import Check as Check
    from envgen.verification.report import Verification as Verification
    from envgen.workflows.bundle import Packed as Packed
    from envgen.workflows.bundle import bundle as bundle
    from envgen.workflows.cache import Cache as Cache
    from envgen.workflows.cache import clean_cache as clean_cache
    from envgen.workflows.cache import move_cache as move_cache
    from envgen.workflows.cache import show_cache as show_cache
    from envgen.workflows.check import Checked as Checked
    from envgen.workflows.check import check as check
    from envgen.workflows.create import create as create
    from envgen.workflows.detect import detect as detect
    from envgen.workflows.detect import survey as survey
    from envgen.workflows.doctor import Diagnosed as Diagnosed
    from envgen.workflows.doctor import doctor as doctor
    from envgen.workflows.edit import add as add
    from envgen.workflows.edit import drop as drop
    from envgen.workflows.export import Exported as Exported
    from envgen.workflows.export import export as export
    from envgen.workflows.importing import import_file as import_file
    from envgen.workflows.install import install as install
    from envgen.workflows.listing import list_environments as list_environments
    from envgen.workflows.lock import lock as lock
    from envgen.workflows.matrix import MatrixState as MatrixState
    from envgen.workflows.matrix import ScanResult as ScanResult
    from envgen.workflows.matrix import audit_matrix as audit_matrix
    from envgen.workflows.matrix import export_matrix as export_matrix
    from envgen.workflows.matrix import import_matrix as import_matrix
    from envgen.workflows.matrix import show_matrix as show_matrix
    from envgen.workflows.matrix import update_matrix as update_matrix
    from envgen.workflows.mirrors import Compared as Compared
    from envgen.workflows.mirrors import mirrors as mirrors
    from envgen.workflows.plan import Overview as Overview
    from envgen.workflows.plan import plan as plan
    from envgen.workflows.plan import plan_all as plan_all
    from envgen.workflows.remove import remove as remove
    from envgen.workflows.render import render as render
    from envgen.workflows.run import run as run
    from envgen.workflows.undo import Undone as Undone
    from envgen.workflows.undo import undo as undo
    from envgen.workflows.update import Updated as Updated
    from envgen.workflows.update import update as update
    from envgen.workflows.verify import verify as verify
    from envgen.workflows.why import Explained as Explained
    from envgen.workflows.why import why as why

#: The module of each exported name.
_HOMES = {
    "BadInput": "errors",
    "Cache": "workflows.cache",
    "CachedFile": "sources.cache_upkeep",
    "Cell": "resolve.overview",
    "Change": "locking.changes",
    "Check": "verification.report",
    "Checked": "workflows.check",
    "Compared": "workflows.mirrors",
    "Created": "installing.saving",
    "Cure": "diagnosis.cures",
    "Detection": "host.model",
    "Diagnosed": "workflows.doctor",
    "Diagnosis": "diagnosis.registry",
    "Difference": "scanning.scan",
    "DriverBroken": "errors",
    "EnvgenError": "errors",
    "Explained": "workflows.why",
    "Exported": "workflows.export",
    "Finding": "findings",
    "Gpu": "host.model",
    "Host": "host.model",
    "ImportChange": "importing.model",
    "Imported": "session.imported",
    "InstallFailed": "errors",
    "Interrupted": "errors",
    "Listed": "installing.lookup",
    "LockFailed": "errors",
    "MatrixState": "workflows.matrix",
    "Mended": "mending.result",
    "NoBuild": "errors",
    "NodeGroup": "nodes.model",
    "NodeUnreachable": "errors",
    "Overview": "workflows.plan",
    "Packed": "workflows.bundle",
    "Planned": "locking.results",
    "Progress": "progress",
    "Request": "resolve.request",
    "ScanResult": "workflows.matrix",
    "Source": "probing.ranking",
    "SourceFailed": "errors",
    "Stale": "errors",
    "Survey": "nodes.model",
    "Target": "resolve.target",
    "Undone": "workflows.undo",
    "UnreachableNode": "nodes.model",
    "Updated": "workflows.update",
    "Verification": "verification.report",
    "VerificationFailed": "errors",
    "Verified": "installing.checks",
    "Written": "locking.results",
    "add": "workflows.edit",
    "audit_matrix": "workflows.matrix",
    "bundle": "workflows.bundle",
    "check": "workflows.check",
    "clean_cache": "workflows.cache",
    "create": "workflows.create",
    "detect": "workflows.detect",
    "doctor": "workflows.doctor",
    "drop": "workflows.edit",
    "export": "workflows.export",
    "export_matrix": "workflows.matrix",
    "import_file": "workflows.importing",
    "import_matrix": "workflows.matrix",
    "install": "workflows.install",
    "list_environments": "workflows.listing",
    "lock": "workflows.lock",
    "mirrors": "workflows.mirrors",
    "move_cache": "workflows.cache",
    "plan": "workflows.plan",
    "plan_all": "workflows.plan",
    "remove": "workflows.remove",
    "render": "workflows.render",
    "run": "workflows.run",
    "show_cache": "workflows.cache",
    "show_matrix": "workflows.matrix",
    "survey": "workflows.detect",
    "undo": "workflows.undo",
    "update": "workflows.update",
    "update_matrix": "workflows.matrix",
    "verify": "workflows.verify",
    "why": "workflows.why",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        """Import on first use, so that no command pays for the others' libraries."""
        if name not in _HOMES:
            raise AttributeError(f"module 'envgen' has no attribute {name!r}")
        return getattr(import_module(f"envgen.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
