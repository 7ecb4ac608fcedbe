"""Adding packages to the project's own file, and dropping them from it. The rest of its text stays as it is."""

from __future__ import annotations

from pathlib import Path

from envgen.importing.editing.environment_yml import EnvironmentEditor
from envgen.importing.editing.protocol import Editor
from envgen.importing.editing.pyproject import PyprojectEditor
from envgen.importing.editing.requirements import RequirementsEditor
from envgen.importing.formats import environment_yml, pyproject
from envgen.importing.reading import format_of


def editor_for(path: Path, text: str, root: Path) -> Editor:
    """Return the editor of the file that has this text. `root` is what the request's paths are relative to."""
    file_format = format_of(text)
    if file_format is pyproject.FORMAT:
        return PyprojectEditor(path, text, root)
    if file_format is environment_yml.FORMAT:
        return EnvironmentEditor(path, text, root)
    return RequirementsEditor(path, text, root)
