"""Draw the README's plot: worst-group accuracy on the raw adult table."""

from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.datasets import make_encoder
from benchmarks.report import make_parser
from benchmarks.sources import read
from skal import ActiveLearner, compare

if __name__ == "__main__":
    args = make_parser(__doc__, seeds=10).parse_args()
    frame = read(args.data, "tabular/adult")
    model = make_pipeline(make_encoder(), LogisticRegression(max_iter=200))
    learners = {
        "skal's default": ActiveLearner(model, budget=500),
        "margin sampling": ActiveLearner(model, "margin", 500, balance=None),
        "random labels, reweighted": ActiveLearner(
            model, "random", 500, balance="reweight"
        ),
    }
    X, y = frame.drop(columns="target"), frame.target
    result = compare(
        learners,
        X,
        y,
        subgroups="sex",
        n_repeats=args.seeds,
        n_jobs=args.jobs,
        random_state=0,
    )
    print(result)
    display = result.plot()
    display.ax_.set_title("Census income (adult), by class and sex")
    display.figure_.set_size_inches(8, 3.6)
    display.figure_.savefig("docs/adult.png", dpi=110)
