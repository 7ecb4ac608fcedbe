"""The locking policy, as tables. No solver runs."""

from pathlib import Path

import pytest

from envgen.host.model import Gpu, Host
from envgen.locking.policy import LockPolicy, NoteKind, Outcome, decide, locks_to_prune, summarise
from envgen.matrix.builds import Build
from envgen.project.locks import Lock, LockMetadata, request_hash, text_hash
from envgen.resolve.request import Request
from envgen.resolve.target import Target
from envgen.session.machines import Machines

REQUEST = Request("pip")


def machine(card, capability, driver):
    return Host("linux", "x86_64", driver=driver, gpus=(Gpu(card, capability),))


ME = machine("A100", "8.0", "580.65")
ME_BEFORE = machine("A100", "8.0", "470.82")
TEAMMATE = machine("V100", "7.0", "535.10")


def lock(torch, host, name=None, request=REQUEST, text="six==1.0", flag=None, locked=True):
    build = Build(f"{torch}.0", "cu126", "linux-x86_64", "pypi", "3.10", "3.13")
    metadata = LockMetadata(
        backend="pip",
        target=Target(build.platform, "3.12", build.torch, build.variant, build.source, (), (), ()),
        build=build,
        hosts=(host,),
        accelerator_flag=flag,
        request_hash=request_hash(request),
        rendered=(),
        locked={"requirements.txt": text_hash("six==1.0")} if locked else {},
    )
    return Lock(Path(name or f"linux-x86_64-torch{torch}-cu126"), metadata, {"requirements.txt": text})


OTHER_REQUEST = Request("pip", packages=("six",))
MINE = lock("2.14", ME)
MY_OLD = lock("2.7", ME_BEFORE)
MY_OLD_OUTDATED = lock("2.7", ME_BEFORE, request=OTHER_REQUEST)
THEIRS = lock("2.8", TEAMMATE)
THEIRS_OUTDATED = lock("2.8", TEAMMATE, request=OTHER_REQUEST)
EDITED = lock("2.9", TEAMMATE, text="six==2.0")
DRAFT = lock("2.10", ME, locked=False)
FLAGGED = lock("2.11", ME, flag="cu126")
RENAMED = lock("2.12", ME, name="paper")


@pytest.mark.parametrize(
    ("locks", "policy", "to_renew", "prunable"),
    [
        ([], LockPolicy(), [], []),
        ([MINE, THEIRS, DRAFT], LockPolicy(), [], [MINE]),
        ([THEIRS_OUTDATED, EDITED], LockPolicy(), [THEIRS_OUTDATED, EDITED], []),
        ([MINE, THEIRS], LockPolicy(everywhere=True), [MINE, THEIRS], [MINE]),
        ([MY_OLD_OUTDATED], LockPolicy(), [MY_OLD_OUTDATED], [MY_OLD_OUTDATED]),
        ([MY_OLD_OUTDATED, THEIRS_OUTDATED], LockPolicy(prune=True), [THEIRS_OUTDATED], [MY_OLD_OUTDATED]),
        ([FLAGGED, RENAMED], LockPolicy(prune=True), [], []),
        ([FLAGGED, THEIRS], LockPolicy(installed=(FLAGGED.path.name, THEIRS.path.name)), [], [FLAGGED, THEIRS]),
        ([RENAMED], LockPolicy(prune=True, installed=("paper",)), [], []),
    ],
    ids=[
        "a new project",
        "current locks and drafts are left alone",
        "outdated and edited locks are renewed, whoever's they are",
        "an upgrade renews all",
        "without pruning, my earlier lock is renewed",
        "with pruning, it is not",
        "a lock made with a flag or renamed is not mine to prune",
        "one that I have installed is",
        "a renamed one never is",
    ],
)
def test_what_is_renewed_and_what_may_be_pruned(locks, policy, to_renew, prunable):
    decision = decide(locks, REQUEST, [ME], policy)
    assert (decision.to_renew, decision.prunable) == (to_renew, prunable)


@pytest.mark.parametrize(
    ("policy", "protected", "prunable", "forgotten"),
    [
        (LockPolicy(), None, [MY_OLD], []),
        (LockPolicy(prune=True), None, [MY_OLD], [ME_BEFORE]),
        (LockPolicy(prune=True), set(), [MY_OLD], []),
        (LockPolicy(prune=True), {MY_OLD.path}, [], []),
    ],
)
def test_an_accelerator_for_one_run_protects_the_saved_hosts(policy, protected, prunable, forgotten):
    decision = decide([MY_OLD], REQUEST, [ME], policy, protected)
    assert (decision.prunable, decision.forgotten_hosts) == (prunable, forgotten)


@pytest.mark.parametrize(("replan", "first"), [(False, MINE), (True, MY_OLD)])
def test_an_update_keeps_the_versions_of_the_installed_lock(replan, first):
    policy = LockPolicy(replan=replan, installed=(MY_OLD.path.name,))
    assert decide([MINE, MY_OLD], REQUEST, [ME], policy).earlier[0] == first


@pytest.mark.parametrize(
    ("existing", "made", "saved", "prune", "pruned", "notes"),
    [
        ([MINE], [], {}, False, [], []),
        ([MINE, MY_OLD], [], {}, False, [], []),
        ([MY_OLD], [MINE], {}, False, [], [(NoteKind.KEPT, MY_OLD)]),
        ([MY_OLD], [MINE], {}, True, [MY_OLD], [(NoteKind.PRUNED, MY_OLD)]),
        ([MY_OLD_OUTDATED], [MINE], {}, True, [], [(NoteKind.PRUNED, MY_OLD)]),
        ([MY_OLD], [MINE], {"cluster": ME_BEFORE}, True, [], [(NoteKind.KEPT, MY_OLD)]),
        ([MINE, THEIRS], [], {}, True, [], [(NoteKind.KEPT, THEIRS)]),
        ([MINE, THEIRS_OUTDATED], [THEIRS], {}, False, [], [(NoteKind.RENEWED, THEIRS)]),
    ],
    ids=[
        "nothing to say",
        "a run that locks nothing does not mention my earlier lock",
        "one that moves on says that it stays",
        "pruning removes it",
        "an outdated one goes without being renewed",
        "a saved host keeps it",
        "a teammate's lock stays",
        "a teammate's lock is renewed",
    ],
)
def test_what_is_pruned_and_said(existing, made, saved, prune, pruned, notes):
    machines, policy = Machines((ME,), saved), LockPolicy(prune=prune)
    decision = decide(existing, REQUEST, machines.everyone, policy)
    current = [*(lock for lock in existing if lock.is_current(REQUEST)), *made]
    serving = {ME: MINE, **dict.fromkeys(saved.values(), MY_OLD)}
    outcome = Outcome(
        current={lock.path: lock for lock in current},
        made={lock.path: lock for lock in made},
        serving=serving,
        selected={lock.path for lock in serving.values()},
    )
    assert locks_to_prune(decision, outcome, policy) == pruned
    said = summarise(decision, outcome, machines, policy)
    assert [note.kind for note in said] == [kind for kind, _ in notes]
    for note, (_, subject) in zip(said, notes, strict=True):
        assert note.text.startswith(subject.path.name)
