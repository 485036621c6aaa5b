"""The folder in which gpu-check keeps what it has done, so that a later call can go on from there.

It holds few files, because borrowed machines often limit how many can be copied back.
"""

import json
import zipfile

_VERDICT, _FINGERPRINT = "verdict.json", "fingerprint"


class Logs:
    """A finished part is a folder in results.zip. One that was cut short is in unfinished.zip."""

    def __init__(self, folder, fingerprint):
        """Results under another `fingerprint` are deleted: they would pass for this run's."""
        self._finished, self._unfinished = folder / "results.zip", folder / "unfinished.zip"
        self._unfinished.unlink(missing_ok=True)
        self.discarded = self._finished.exists() and self.fingerprint_in(folder) != fingerprint
        if self.discarded or not self._finished.exists():
            with zipfile.ZipFile(self._finished, "w") as archive:
                archive.writestr(_FINGERPRINT, fingerprint)

    def keep(self, stage, part, folder, verdict):
        """Stores the files that a part left in `folder`. `verdict` is None if it was cut short."""
        path = self._finished if verdict else self._unfinished
        with zipfile.ZipFile(path, "a", zipfile.ZIP_BZIP2) as archive:
            for file in sorted(filter(lambda file: file.is_file(), folder.iterdir())):
                archive.write(file, f"{stage}/{part}/{file.name}")
            if verdict:
                archive.writestr(f"{stage}/{part}/{_VERDICT}", json.dumps(verdict))

    def verdicts(self, stage):
        """By the name of each finished part."""
        return {part: json.loads(text) for part, text in self.read(stage, _VERDICT).items()}

    def read(self, stage, name):
        """The contents of each part's file called `name`, finished or not."""
        found = {}
        for path in filter(lambda path: path.exists(), (self._unfinished, self._finished)):
            with zipfile.ZipFile(path) as archive:
                for member in archive.namelist():
                    if member.startswith(f"{stage}/") and member.endswith(f"/{name}"):
                        found[member.split("/")[1]] = archive.read(member)
        return found

    @staticmethod
    def fingerprint_in(folder):
        try:
            with zipfile.ZipFile(folder / "results.zip") as archive:
                return archive.read(_FINGERPRINT).decode()
        except (zipfile.BadZipFile, KeyError):  # A call was killed while it wrote.
            return None
