"""Who meets whom, on which tasks, and with how many seeds."""

from dataclasses import dataclass, field
from functools import partial

from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from benchmarks.datasets import GENERATED, TABLES, make_encoder
from benchmarks.scoreboard import entries, measures, rivals, tasks

LOGISTIC = LogisticRegression(max_iter=200)
RECALL_FLOOR = 0.8
QUALITY = ("worst", "average", "AP")


@dataclass(frozen=True)
class Contest:
    """One call of skal and its rivals, each run on the same splits and seeds."""

    name: str
    tasks: dict[str, partial]
    skal: partial
    #: Methods that get no more labels or knowledge than skal. Behind one, skal has lost.
    rivals: dict[str, partial]
    #: Those of the quick form, which may be none, and those of the full form.
    n_seeds: tuple[int, int]
    #: Methods that are shown for scale.
    others: dict[str, partial] = field(default_factory=dict)
    measures: tuple = (measures.quality,)
    #: The figures on which skal can lose, the chief one first.
    judged: tuple[str, ...] = QUALITY
    also_shown: tuple[str, ...] = ("seconds",)

    @property
    def methods(self):
        return {"skal": self.skal, **self.rivals, **self.others}

    @property
    def shown(self):
        return self.judged + self.also_shown


def each(task, names, **options):
    return {name: partial(task, name=name, **options) for name in names}


def tables():
    def contest(name, model, budget, n_seeds):
        estimator = None if model is None else make_pipeline(make_encoder(), model)
        weighted = partial(rivals.with_weights, model=LOGISTIC if model is None else model)
        simple = {"random labels with weights": weighted, "balanced forest": forest}
        return Contest(
            f"{name}, {budget:,} labels",
            each(tasks.raw_table, TABLES),
            partial(entries.active, model=estimator, budget=budget),
            {name: partial(fit, n_labels=budget) for name, fit in simple.items()},
            n_seeds,
            {
                f"{name}, 4×": partial(fit, n_labels=4 * budget)
                for name, fit in simple.items()
            },
            measures=(measures.quality, measures.intervals),
        )

    forest = rivals.balanced_forest
    for budget in 250, 500:
        yield contest("Raw tables", None, budget, (3, 20))
        yield contest("Scaled tables, logistic", LOGISTIC, budget, (3, 20))
    yield contest("Scaled tables, logistic", LOGISTIC, 100, (0, 10))
    yield contest("Scaled tables, logistic", LOGISTIC, 2000, (0, 5))
    yield contest("Scaled tables, forest", RandomForestClassifier(), 500, (0, 5))
    yield contest("Scaled tables, boosting", HistGradientBoostingClassifier(), 500, (0, 5))


def many_classes():
    def contest(name, task, budget, n_seeds):
        run = partial(entries.active, model=LogisticRegression(), budget=budget)
        simple = {
            "UHerding": partial(run, strategy="uherding"),
            "margin": partial(run, strategy="margin"),
            "margin, plain": partial(run, strategy="margin", balance=None),
            "scikit-activeml's TypiClust": partial(
                rivals.typiclust, model=LogisticRegression(), n_labels=budget
            ),
        }
        return Contest(f"{name}, {budget:,} labels", {name: task}, run, simple, n_seeds)

    banking77, clinc150 = each(tasks.intents, ["banking77", "clinc150"]).values()
    yield contest("banking77", banking77, 308, (3, 10))
    yield contest("banking77", banking77, 770, (0, 5))
    yield contest("CIFAR10-LT", partial(tasks.cifar10_lt), 100, (20, 60))
    yield contest("CIFAR-100", partial(tasks.cifar100), 1000, (2, 5))
    yield contest("CLINC150", clinc150, 600, (0, 5))


def rare_class():
    def contest(name, names, model, is_embedded):
        run = partial(entries.from_one_of_each, model=model, budget=300)
        return Contest(
            f"Rare class on {name}, 300 labels",
            each(tasks.rare_text, names, is_embedded=is_embedded),
            run,
            {name: partial(run, strategy=name) for name in ("margin", "random")},
            (3, 10),
            measures=(measures.quality, measures.intervals, measures.rare_rows),
            judged=(*QUALITY, "found"),
        )

    words = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+")
    names = list(tasks.RARE_TEXTS)
    yield contest("TF-IDF", names, make_pipeline(words, LogisticRegression(C=20)), False)
    yield contest("embeddings", names[3:], LogisticRegression(), True)


def hidden_groups():
    def contest(name, task, budget, n_seeds):
        told = partial(entries.active, model=LOGISTIC, budget=budget)
        untold = partial(told, n_subgroups=0)
        inferred = partial(untold, infer_subgroups=True)
        return Contest(
            f"Hidden groups: {name}, {budget:,} labels",
            {name: task},
            inferred,
            {
                "margin, plain": partial(untold, strategy="margin", balance=None),
                "skal without inference": untold,
            },
            n_seeds,
            {"told of 100 rows": partial(inferred, n_subgroups=100), "told of all": told},
        )

    yield contest("framed", partial(tasks.marked, name="framed"), 500, (3, 20))
    for name, task in each(tasks.scaled_table, ["adult", "law_school"]).items():
        yield contest(name, task, 500, (3, 20))
    without = partial(tasks.without_subgroup_column, name="law_school")
    yield contest("law_school without race", without, 500, (0, 20))
    yield contest("tinted", partial(tasks.marked, name="tinted"), 500, (0, 10))
    for name, label in ("blond hair", "Blond_Hair"), ("big nose", "Big_Nose"):
        yield contest(f"CelebA, {name}", partial(tasks.celeba, name=label), 1000, (0, 5))


def objectives():
    names = [name for name in TABLES if name not in ("covertype", "letter")]
    shared = {
        "tasks": each(tasks.rarest_against_rest, names),
        "measures": (measures.quality, partial(measures.goals, recall_floor=RECALL_FLOOR)),
    }

    def contest(name, ours, theirs, judged, also_shown=(), **goal):
        tuner = partial(theirs, model=LOGISTIC, **goal)
        is_floor = "floor claimed" in also_shown
        return Contest(
            name=f"{name}, 500 labels",
            skal=partial(ours, model=LOGISTIC, budget=500, **goal),
            rivals={"tuned threshold": partial(tuner, n_labels=500)},
            others={}
            if is_floor
            else {"tuned threshold, 4×": partial(tuner, n_labels=2000)},
            n_seeds=(3, 20 if is_floor else 10),
            judged=judged,
            also_shown=(*also_shown, "seconds"),
            **shared,
        )

    f1_threshold = partial(rivals.tuned_threshold, metric=f1_score)
    yield contest("F1", partial(entries.active, objective="f1"), f1_threshold, ("F1", "AP"))
    for name, model in {
        "logistic": LOGISTIC,
        "boosting": HistGradientBoostingClassifier(),
    }.items():
        yield Contest(
            name=f"F1, all labels, {name}",
            skal=partial(entries.tuned_for_f1, model=model),
            rivals={"tuned threshold": partial(f1_threshold, model=model, n_labels=None)},
            n_seeds=(0, 5),
            judged=("F1", "AP"),
            **shared,
        )
    for miss in 10, 1:
        pair = entries.for_cost, rivals.threshold_for_cost
        yield contest(f"Cost {miss}:1", *pair, (f"cost {miss}:1",), miss=miss)
    yield contest(
        "Precision floor",
        entries.for_precision,
        rivals.threshold_for_precision,
        ("precision floor held",),
        ("floor claimed", "recall"),
    )
    yield contest(
        "Recall floor",
        entries.for_recall,
        rivals.threshold_for_recall,
        ("recall floor held",),
        ("floor claimed", "precision"),
        floor=RECALL_FLOOR,
    )


def selector():
    def contest(name, sets, model, n_seeds, **options):
        simple = {"all rows": rivals.all_rows, "undersampling": rivals.undersampled}
        return Contest(
            f"Selector: {name}",
            sets,
            partial(entries.selector, model=model),
            {name: partial(fit, model=model) for name, fit in simple.items()},
            n_seeds,
            judged=(*QUALITY, "seconds"),
            also_shown=(),
            **options,
        )

    def on_tables(name, task, n_seeds, **options):
        return contest(name, each(task, TABLES), LOGISTIC, n_seeds, **options)

    def on_generated(name, model, n_rows, names, n_seeds=(0, 3)):
        sets = each(tasks.generated, names, n_rows=n_rows)
        return contest(f"{name}, {n_rows:,} rows", sets, model, n_seeds)

    plain = {"fit_resample, plain fit": partial(entries.resampled, model=LOGISTIC)}
    yield on_tables("tables", tasks.labelled_table, (3, 10), others=plain)
    yield on_tables("flipped labels", tasks.flipped_table, (3, 10), others=plain)
    yield on_tables(
        "flipped, clean X_val", tasks.flipped_table_with_clean_validation, (0, 5)
    )
    yield on_tables("shifted X_val", tasks.shifted_table, (0, 5))
    yield on_tables("small tables", partial(tasks.labelled_table, max_pool=4000), (0, 5))

    def boosting(n_rounds):
        return LGBMClassifier(n_estimators=n_rounds, n_jobs=1, verbose=-1)

    two_classes, more_classes = list(GENERATED)[:3], list(GENERATED)[3:]
    yield on_generated("LightGBM, two classes", boosting(300), 400_000, two_classes, (2, 3))
    # A round grows a tree for each class.
    yield on_generated("LightGBM, more classes", boosting(100), 400_000, more_classes)
    forest = RandomForestClassifier(30, min_samples_leaf=3)
    yield on_generated("forest", forest, 400_000, ["3%", "10 classes"])
    yield on_generated("RBF SVM", SVC(), 50_000, ["3%"])
    yield on_generated("MLP", MLPClassifier(), 50_000, ["3%", "10 classes"])
    for name, task in {"CIFAR10-LT": tasks.cifar10_lt, "CIFAR-100": tasks.cifar100}.items():
        sets = {name: partial(tasks.standardised, task=task)}
        yield contest(f"MLP, {name}", sets, MLPClassifier(), (0, 3))


WORK = {
    kind.__name__: list(kind())
    for kind in (tables, many_classes, rare_class, hidden_groups, objectives, selector)
}
CONTESTS = {contest.name: contest for contests in WORK.values() for contest in contests}
