"""The cross-entropy and its gradient, as programs over a row of `logits`.

The `labels` are classes if there is an `ignored` one, and otherwise probabilities. There are so
many `classes`, and a mean is over so many `rows`, which the forward program can save as the
`divisor`. With a `weight` for each class, a row counts as much as its label weighs. That,
`smoothing` and `where` may be absent.
"""

from math import inf, nan

from ..lanes import Lanes, Mask, clamp, fma, maximum, where
from ..lanes.row import SUM, Row
from .logsumexp import DOMINANT, LogSum, scores
from .masks import only


class Labels:
    """The probabilities that a row should have."""

    def __init__(self, row: Row, whole: LogSum) -> None:
        self.row, self.are_classes = row, row.has("ignored")
        self._dtype, classes = whole.peak.dtype, row.read("classes")
        self.smoothing = row.read("smoothing") if row.has("smoothing") else whole.peak.like(0)
        present = row.sum(lambda: only(row, classes.like(1))) if row.has("where") else classes
        self._even_share = self.smoothing / present.astype(self._dtype)
        if row.has("rows"):
            self.divisor = maximum(row.read("rows"), 1).astype(self._dtype)
            if row.has("weighed"):
                self.divisor = where(row.read("rows") == 0, self.divisor, row.read("weighed"))
        else:
            self.divisor = row.read("divisor")
        if self.are_classes:
            label = row.read("labels")
            self.label = clamp(label, 0, classes - 1)
            self.is_ignored: Mask = label == row.read("ignored")
            self.is_out_of_range: Mask = label != self.label

    def is_label(self) -> Mask:
        return _is_class(self.row, self.label)

    def mass(self) -> Lanes:
        """Gives the sum of the row's probabilities, with their weights."""
        if not self.are_classes or (self.row.has("weight") and self.row.has("smoothing")):
            return self.row.sum(self.probability)
        return self.label_weight()

    def label_weight(self) -> Lanes:
        return (
            _weight_of(self.row, self.label) if self.row.has("weight") else self.smoothing.like(1)
        )

    def probability(self) -> Lanes:
        given = self.is_label().astype(self._dtype) if self.are_classes else self.row.read("labels")
        return self.smoothed(given)

    def smoothed(self, probability: Lanes) -> Lanes:
        if self.row.has("smoothing"):
            probability = fma(probability, 1 - self.smoothing, self._even_share)
        if self.row.has("weight"):
            probability *= self.row.read("weight")
        return only(self.row, probability)


def _is_class(row: Row, label: Lanes) -> Mask:
    index = row.read("class")
    return index == label.astype(index.dtype)


def _weight_of(row: Row, label: Lanes) -> Lanes:
    if row.has("weight_stride"):
        return row.read("first_weight", label * row.read("weight_stride"))
    # It is one number for all the classes, or a formula's, which is not in memory.
    return row.sum(lambda: where(_is_class(row, label), row.read("weight"), 0))


def cross_entropy(row: Row, is_summed: bool) -> None:
    """Writes each row's loss to `y`, or adds it to that: ``sum(p * (log-sum - logit))``."""
    score = scores(row, "logits")
    whole = LogSum(row, score)
    labels = Labels(row, whole)

    def half_gap(probability: Lanes, logit: Lanes) -> Lanes:
        """Gives half of ``probability * (peak - logit)``, since the whole gap can overflow."""
        return where(probability == 0, 0, probability * fma(logit, -0.5, 0.5 * whole.peak))

    if labels.are_classes:
        if row.has("stride"):
            chosen = row.read("first_logit", labels.label * row.read("stride"))
        else:  # a formula's logits are not in memory
            chosen = row.sum(lambda: where(labels.is_label(), score(), 0))
        half = half_gap((1 - labels.smoothing) * labels.label_weight(), chosen)
        excess = labels.mass() * whole.excess
        if row.has("smoothing"):
            half += row.sum(lambda: half_gap(labels.smoothed(chosen.like(0)), score()))
    else:

        def terms() -> tuple[Lanes, Lanes]:
            probability = labels.probability()
            return half_gap(probability, score()), probability

        half, mass = row.reduce(terms, SUM, SUM)
        excess = mass * whole.excess
    loss = fma(half / labels.divisor, 2, excess / labels.divisor)
    if labels.are_classes:
        loss = where(labels.is_ignored, 0, where(labels.is_out_of_range, nan, loss))
    (row.add if is_summed else row.write)("y", loss)
    whole.save()
    if row.has("divisor"):
        row.write("divisor", labels.divisor)


def cross_entropy_bwd(row: Row) -> None:
    """Writes ``dlogits = dy * (sum(p) * softmax - p)``, and ``dlabels = -dy * log_softmax``."""
    score = scores(row, "logits")
    whole = LogSum(row, score, is_backward=True)
    labels = Labels(row, whole)
    dy = where(whole.peak == -inf, nan, row.read("dy") / labels.divisor)
    if labels.are_classes:
        dy = where(labels.is_out_of_range, nan, dy)
    mass = labels.mass()
    missed = whole.rest / (1 + whole.rest)

    def step() -> None:
        weight, probability = whole.weight(), labels.probability()
        if row.has("dlabels"):
            log_weight = (score() - whole.peak) - whole.excess
            if row.has("weight"):
                log_weight *= row.read("weight")
            row.write("dlabels", dy * (labels.smoothing - 1) * log_weight)
        if row.has("dlogits"):
            # A dominant weight is taken as 1 less what it misses, which keeps its tiny gradient.
            if_dominant = fma(-mass, missed, mass - probability)
            slope = dy * where(weight > DOMINANT, if_dominant, fma(mass, weight, -probability))
            row.write(
                "dlogits", where(labels.is_ignored, 0, slope) if labels.are_classes else slope
            )

    row.each(step)


def count_labels(row: Row) -> None:
    """Of a row of all the `labels`, writes how many are `counted`, and `out_of_range`."""

    def terms() -> tuple[Lanes, Lanes]:
        label = row.read("labels")
        counts = label != row.read("ignored")
        is_out_of_range = counts & ((label < 0) | (label >= row.read("classes")))
        return counts.astype(label.dtype), is_out_of_range.astype(label.dtype)

    counted, out_of_range = row.reduce(terms, SUM, SUM)
    row.write("counted", counted)
    row.write("out_of_range", out_of_range)


def weigh_labels(row: Row) -> None:
    """Adds the weight of each row's label to `weighed`, unless the row is ignored."""
    label = row.read("labels")
    weight = _weight_of(row, clamp(label, 0, row.read("classes") - 1))
    row.add("weighed", where(label == row.read("ignored"), 0, weight))


def count_rows(row: Row) -> None:
    """Adds 1 to `counted` for each row that has an element in `where`."""
    row.add("counted", row.maximum(lambda: row.read("where").astype("i4")))
