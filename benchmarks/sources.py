"""The public data sets, as frames: from a folder of Parquet files, or else downloaded."""

import io
import json
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import pandas as pd
from joblib import Memory
from sklearn.datasets import fetch_covtype, fetch_openml

BUILD = Path(__file__).parent.parent / "build"
cached = Memory(BUILD / "cache", verbose=0).cache

GITHUB = "https://raw.githubusercontent.com"
LAW_SCHOOL = f"{GITHUB}/tailequy/fairness_dataset/main/experiments/data"
PMLB = "https://github.com/EpistasisLab/pmlb/raw/master/datasets"
BANKING77 = f"{GITHUB}/PolyAI-LDN/task-specific-datasets/master/banking_data"
CLINC150 = f"{GITHUB}/clinc/oos-eval/master/data/data_imbalanced.json"
REVIEWS = f"{GITHUB}/asreview/synergy-dataset/metadata-v1-final/datasets"
EMOTIONS = """
admiration amusement anger annoyance approval caring confusion curiosity desire
disappointment disapproval disgust embarrassment excitement fear gratitude grief joy love
nervousness optimism pride realization relief remorse sadness surprise neutral
""".split()  # noqa: SIM905


class UnavailableError(Exception):
    """A set is neither in the folder nor to be downloaded."""


def read(folder: Path | None, name: str) -> pd.DataFrame:
    """Return one of `DOWNLOADS`. The label of a table or a text is its column `target`."""
    if folder is not None and (path := folder / f"{name}.parquet").exists():
        return pd.read_parquet(path)
    try:
        return download(name)
    except (OSError, ImportError) as error:
        raise UnavailableError(f"{name} could not be downloaded: {error}") from error


@cached
def download(name):
    return DOWNLOADS[name]()


def openml(data_id, drop=()):
    table = fetch_openml(data_id=data_id, as_frame=True, n_retries=1)
    return table.data.drop(columns=list(drop)).assign(target=table.target.astype(str))


def covertype():
    table = fetch_covtype(as_frame=True, n_retries=1)
    return table.data.assign(target=table.target).sample(20_000, random_state=0)


def law_school():
    frame = pd.read_csv(f"{LAW_SCHOOL}/law_school_clean.csv")
    return frame.rename(columns={"pass_bar": "target"})


def thyroid():
    return pd.read_csv(f"{PMLB}/ann_thyroid/ann_thyroid.tsv.gz", sep="\t")


def joined(**parts):
    """Return frames as one, with the name of each row's frame as its `split`."""
    frames = [frame.assign(split=name) for name, frame in parts.items()]
    return pd.concat(frames, ignore_index=True)


def banking77():
    train, test = (pd.read_csv(f"{BANKING77}/{part}.csv") for part in ("train", "test"))
    return joined(train=train, test=test).rename(columns={"category": "target"})


def clinc150():
    with urlopen(CLINC150) as file:
        parts = json.load(file)
    train, test = (
        pd.DataFrame(parts[name], columns=["text", "target"]) for name in ("train", "test")
    )
    return joined(train=train, test=test)


def review(path):
    frame = pd.read_csv(f"{REVIEWS}/{path}.csv", keep_default_na=False)
    text = frame.title + ". " + frame.abstract
    return pd.DataFrame({"text": text, "target": frame.label_included})


def from_hub(repository, part):
    from huggingface_hub import hf_hub_download

    file = f"{part}-00000-of-00001.parquet"
    return pd.read_parquet(hf_hub_download(repository, file, repo_type="dataset"))


def goemotions():
    train, validation, test = (
        from_hub("google-research-datasets/go_emotions", f"simplified/{part}")
        for part in ("train", "validation", "test")
    )
    frame = joined(train=train[:20_000], test=pd.concat([validation, test]))
    target = [[EMOTIONS[code] for code in codes] for codes in frame.labels]
    return frame[["text", "split"]].assign(target=target)


def glue(name, fraction):
    frame = from_hub("nyu-mll/glue", f"{name}/train").sample(frac=fraction, random_state=0)
    return frame.drop(columns="idx").rename(columns={"label": "target"})


def mnli():
    frame = glue("mnli", 0.1)
    negations = r"(?i)\b(?:no|never|nobody|nothing)\b"
    return frame.assign(has_negation=frame.hypothesis.str.contains(negations).astype(int))


def cifar(name):
    """Return each `image` as the bytes of a file, beside its `label`."""
    from torchvision import datasets

    def part(is_train):
        rows = []
        for image, label in getattr(datasets, name)(BUILD, is_train, download=True):
            image.save(file := io.BytesIO(), "png")
            rows.append((file.getvalue(), label))
        return pd.DataFrame(rows, columns=["image", "label"])

    return joined(train=part(True), test=part(False))


DOWNLOADS = {
    "tabular/adult": partial(openml, 1590, drop=["fnlwgt"]),
    "tabular/bank_marketing": partial(openml, 1461, drop=["V12"]),  # the duration leaks
    "tabular/covertype": covertype,
    "tabular/law_school": law_school,
    "tabular/letter": partial(openml, 6),
    "tabular/mammography": partial(openml, 310),
    "tabular/satimage": partial(openml, 182),
    "tabular/thyroid": thyroid,
    "text/banking77": banking77,
    "text/clinc150": clinc150,
    "text/mnli": mnli,
    "text/qqp": partial(glue, "qqp", 0.05),
    "rare/goemotions": goemotions,
    "rare/review_ace": partial(review, "Cohen_2006/output/online/ACEInhibitors"),
    "rare/review_kitchenham": partial(
        review, "Hall_Wahono_Radjenovic_Kitchenham/output/Kitchenham_2010"
    ),
    "rare/review_nagtegaal": partial(review, "Nagtegaal_2019/output/Nagtegaal_2019"),
    "images/cifar10": partial(cifar, "CIFAR10"),
    "images/cifar100": partial(cifar, "CIFAR100"),
}


def celeba_sample(folder: Path | None) -> pd.DataFrame:
    """Return the `path`, `identity` and attributes of faces that a user has put in place.

    CelebA's terms must be accepted, so it is never downloaded.
    """
    if folder is None or not (folder / "images" / "celeba.csv.zip").exists():
        raise UnavailableError("images/celeba is not in the data folder")
    paths = sorted((folder / "images" / "celeba").resolve().glob("*.jpg"))
    identities, names = zip(*(path.name.split("_") for path in paths), strict=True)
    table = pd.read_csv(folder / "images" / "celeba.csv.zip", index_col="filename")
    return table.loc[list(names)].assign(path=paths, identity=list(map(int, identities)))
