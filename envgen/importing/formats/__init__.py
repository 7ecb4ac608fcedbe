"""The file formats that can be imported.

To add one, write a module here that defines a `FileFormat`, and list it in `FORMATS`.
"""

from envgen.importing.formats import conda_list, environment_yml, pipfile, pixi, pyproject, requirements, setuptools

#: A file has the first format that recognizes it. Any text may be a requirements file, so that stays last.
FORMATS = (
    setuptools.SCRIPT_FORMAT,
    setuptools.CONFIG_FORMAT,
    pipfile.FORMAT,
    pixi.FORMAT,
    pyproject.FORMAT,
    environment_yml.FORMAT,
    conda_list.FORMAT,
    requirements.FORMAT,
)
