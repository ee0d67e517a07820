"""Losses and accuracy by epoch."""

from matplotlib.figure import Figure

from tsallis_attention.pipeline.report.figures import look
from tsallis_attention.pipeline.report.figures.epochs import marker_for, over_seeds
from tsallis_attention.pipeline.report.results import Results

PANELS = [
    ("train_loss", "training cross-entropy", 1),
    ("select_loss", "selection cross-entropy", 1),
    ("select_accuracy", "selection accuracy, %", 100),
]


def curves_figure(results: Results) -> Figure:
    figure = look.new_figure(2.5 * len(results.models))
    grid = figure.subplots(len(results.models), len(PANELS), squeeze=False)
    colour = look.colours(results)
    for model, row in zip(results.models, grid, strict=True):
        for axes, (measure, label, scale) in zip(row, PANELS, strict=True):
            for arm in results.arms(model):
                band, tone = over_seeds(results.runs[arm], measure), colour[arm.variant]
                low, high = scale * band.low, scale * band.high
                axes.fill_between(band.epochs, low, high, color=tone, alpha=0.13, lw=0)
                axes.plot(band.epochs, scale * band.mean, color=tone, marker=marker_for(band))
            axes.set(xlabel="epoch", ylabel=label)
            look.count_along_x(axes)
        row[0].set_title(f"{look.shortened(model, 32)} model", weight="bold")
    look.legend_below(figure, look.variant_lines(results, results.variants))
    return figure
