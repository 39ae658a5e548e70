"""Makes s3://NAME a folder under $MOCK_BUCKETS. As a script, it then runs the command."""

import os
import sys

import fsspec
from fsspec.implementations.local import LocalFileSystem


class Bucket(fsspec.AbstractFileSystem):
    """As in a real one, folders are only the prefixes of objects, and cannot be renamed."""

    protocol, cachable = "s3", False

    def _place(self, path):
        return os.path.join(os.environ["MOCK_BUCKETS"], self._strip_protocol(path))

    def _has_objects(self, path):
        return os.path.isfile(path) or any(files for _, _, files in os.walk(path))

    def info(self, path, **_):
        name, place = self._strip_protocol(path), self._place(path)
        if "/" in name and not self._has_objects(place):
            raise FileNotFoundError(path)
        return LocalFileSystem().info(place) | {"name": name}

    def ls(self, path, detail=True, **_):
        name, place = self._strip_protocol(path), self._place(path)
        if self.info(path)["type"] == "file":
            return [self.info(path) if detail else name]
        entries = [e for e in os.scandir(place) if self._has_objects(e.path)]
        kinds = {f"{name}/{e.name}": "directory" if e.is_dir() else "file" for e in entries}
        return [{"name": k, "type": v, "size": 0} for k, v in kinds.items()] if detail else [*kinds]

    def _open(self, path, mode="rb", **_):
        return LocalFileSystem(auto_mkdir=True).open(self._place(path), mode)

    def cp_file(self, source, target, **_):
        assert self.isfile(source)
        self.pipe_file(target, self.cat_file(source))

    def rm_file(self, path):
        if not os.path.isdir(self._place(path)):
            os.remove(self._place(path))


fsspec.register_implementation("s3", Bucket, clobber=True)

if __name__ == "__main__":
    from cljax import cli

    sys.exit(cli.main())
