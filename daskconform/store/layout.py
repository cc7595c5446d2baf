"""Where things are in a store."""

FORMAT_VERSION = 1

ROOT = "zarr.json"
"""The result's own metadata. It is written last, so no reader can open an unfinished result."""

RUN = "_daskconform"
MANIFEST = f"{RUN}/zarr.json"
ATTEMPTS = f"{RUN}/attempts"
WORK = f"{RUN}/work"
DRAFTS = f"{RUN}/drafts"
