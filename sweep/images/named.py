"""Image sets that are known by name, and their downloads."""

import hashlib
import os
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from sweep.errors import MissingDataError, suggest


@dataclass(frozen=True, slots=True)
class Download:
    """A zip archive. `inner` names a tar archive within it that holds the images."""

    url: str
    sha256: str
    inner: str = ""


@dataclass(frozen=True, slots=True)
class Files:
    """Files that are downloaded one by one: their folder's URL, and the SHA-256 of each file."""

    url: str
    checksums: Mapping[str, str]

    @property
    def sha256(self) -> str:
        return hashlib.sha256("".join(self.checksums.values()).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class NamedSet:
    description: str
    credit: str
    layout: str = ""
    """What a local copy must look like. Empty for a set that is built in."""
    download: Download | Files | None = None
    stack: str = ""
    """The file that holds the images, in a set that has other data beside them."""


_CONDITIONS = "a folder with an images.csv of path,label,condition, where one condition is neutral"
_PHOTOGRAPHS = "Photographs shipped with scikit-learn (CC BY 2.0) and Matplotlib"
_MIT_CREDIT = "MIT CBCL; as used by Serre, Wolf & Poggio 2004"

NAMED_SETS = {
    "demo": NamedSet("24 regions of photographs, each in 10 views", _PHOTOGRAPHS),
    "demo-background": NamedSet("40 unlabelled crops from outside the demo set", _PHOTOGRAPHS),
    "photographs": NamedSet("42 scenes that the default dictionary is cut from", _PHOTOGRAPHS),
    "orl": NamedSet(
        "400 faces of 40 people",
        "AT&T Laboratories Cambridge; Samaria & Harter 1994",
        "folders s1 to s40",
        Download(
            "https://www.cl.cam.ac.uk/research/dtg/attarchive/pub/data/att_faces.zip",
            "509d763bd2276aa054d260d7f1000e8be212738134f2f83d8ff13bc2adf1c8ec",
        ),
    ),
    "coil-100": NamedSet(
        "100 objects on a turntable, every 5 degrees",
        "Nene, Nayar & Murase 1996; for research",
        "a folder of files named like obj1__0.png",
        Download(
            "http://www.cs.columbia.edu/CAVE/databases/SLAM_coil-20_coil-100/coil-100/coil-100.zip",
            "fcb4b8b01c0778f416d8d7a09f45082c4f7075cc74743dcddd5c44307bd4afe7",
        ),
    ),
    "caltech-101": NamedSet(
        "101 object categories and a background class",
        "Fei-Fei, Fergus & Perona 2004",
        "the unpacked folder 101_ObjectCategories",
        Download(
            "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip",
            "331234750fc7f77520e50d9565e8b6907b03565e30320da1401130db08c61f91",
            inner="101_ObjectCategories.tar.gz",
        ),
    ),
    "brain-92": NamedSet(
        "92 objects, with their dissimilarities in human IT, monkey IT and human judgements",
        "Kriegeskorte et al. 2008; Mur et al. 2013; as distributed with rsatoolbox",
        "the folder demos/92imageData of rsatoolbox",
        Files(
            "https://raw.githubusercontent.com/rsagroup/rsatoolbox/"
            "f1f83cadb7243492a1aae7460466e0f0140b20ac/demos/92imageData/",
            {
                "92_behavRDMs.mat": (
                    "7a8e118c144c3840adeeeef6ea0706a0be2b3e80df719af15fbb56fc62562f5f"
                ),
                "92_brainRDMs.mat": (
                    "1743f90a15e895798a94318649e80e1123a7e5943a1703fa1dd7c31ea5780b7c"
                ),
                "92_modelRDMs.mat": (
                    "e1d2b58bb2f9508bc13da4c81b94d1ab07823b25ed30b9563bd9d6d730c2a00a"
                ),
                "Kriegeskorte_Neuron2008_supplementalData.mat": (
                    "06f21214399a5d43dc264eed19a7f4b8daf11c8622a59eec3e106064ce5e3504"
                ),
            },
        ),
        stack="Kriegeskorte_Neuron2008_supplementalData.mat",
    ),
    "caltech-5": NamedSet(
        "Leaves, rear cars, faces, airplanes and motorbikes, with backgrounds",
        "Weber et al. 2000; Fergus, Perona & Zisserman 2003",
        "folders leaves, cars_rear, faces, airplanes, motorbikes, background and road_background",
    ),
    "london-faces": NamedSet(
        "Faces from the Face Research Lab London Set: neutral, smiling and turned",
        "DeBruine & Jones 2017, CC BY 4.0",
        _CONDITIONS,
    ),
    "stirling": NamedSet(
        "The Stirling faces, with changes of expression, view and speech",
        "University of Stirling; as used by Balas & Sinha 2006",
        _CONDITIONS,
    ),
    "yale-b": NamedSet(
        "Extended Yale B: 38 people under 64 directions of light",
        "Georghiades, Belhumeur & Kriegman 2001; Lee, Ho & Kriegman 2005; for research",
        "the cropped set, with files such as yaleB01/yaleB01_P00A+000E+00.pgm",
    ),
    "mit-faces": NamedSet("The hard MIT face set", _MIT_CREDIT, "folders faces and background"),
    "mit-cars": NamedSet("The hard MIT car set", _MIT_CREDIT, "folders cars and background"),
}


def named_file(name: str, file: str, data: Mapping[str, Path]) -> Path:
    """Find a file of a named set, at any depth in the local copy or else in the download."""
    folder = Path(data[name]).expanduser() if name in data else fetch(name)
    if (folder / file).is_file():
        return folder / file
    files = [path for path in folder.rglob("*") if path.is_file()]
    found = [path for path in files if path.name == file]
    if len(found) != 1:
        hint = "Name its subfolder too." if found else suggest(file, [path.name for path in files])
        raise MissingDataError(f"{name}, in {folder}, has {len(found)} files named {file}. {hint}")
    return found[0]


def fetch(name: str) -> Path:
    """The folder that holds a named set, downloaded on first use."""
    known = NAMED_SETS[name]
    remedy = f"Give a local copy ({known.layout}) with --data {name}=PATH."
    if known.download is None:
        raise MissingDataError(
            f"{name} ({known.description}; {known.credit}) has no download. {remedy}"
        )
    cache = os.environ.get("SWEEP_CACHE") or platformdirs.user_cache_dir("rfsweep")
    folder = Path(cache).expanduser() / f"{name}-{known.download.sha256[:12]}"
    if folder.is_dir():
        return folder

    import requests

    url = known.download.url
    try:
        _install(known.download, folder)
    except requests.HTTPError as error:
        raise MissingDataError(f"{name} could not be downloaded: {error}. {remedy}") from error
    except requests.RequestException as error:
        raise MissingDataError(
            f"{name} could not be downloaded: there is no network, or no whole answer from {url}. "
            f"{remedy}"
        ) from error
    except ValueError as error:
        raise MissingDataError(
            f"{name} was downloaded from {url}, but failed its checksum. {remedy}"
        ) from error
    except OSError as error:
        if not folder.is_dir():  # Otherwise another run finished first.
            raise MissingDataError(
                f"{name} cannot be kept in {cache} ({error.strerror}). "
                f"Set SWEEP_CACHE to another folder. Or: {remedy}"
            ) from error
    return folder


def _install(download: Download | Files, folder: Path) -> None:
    """Download a set into `folder`.

    The set is verified and unpacked beside `folder` and then renamed, so `folder` is complete
    whenever it exists.
    """
    import pooch

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as scratch:
        if isinstance(download, Files):
            for file, sha256 in download.checksums.items():
                pooch.retrieve(download.url + file, f"sha256:{sha256}", file, Path(scratch, "set"))
            Path(scratch, "set").rename(folder)
            return
        archive = pooch.retrieve(download.url, f"sha256:{download.sha256}", "set.zip", scratch)
        unpacked = Path(scratch, "zip")
        shutil.unpack_archive(archive, unpacked)
        if download.inner:
            with tarfile.open(next(unpacked.rglob(download.inner))) as inner:
                unpacked = Path(scratch, "tar")
                # New in Python 3.11.4.
                inner.extraction_filter = getattr(tarfile, "data_filter", None)
                inner.extractall(unpacked)
        unpacked.rename(folder)
