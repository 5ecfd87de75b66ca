"""Figures as PNG files, of about the size in pixels that bgi chooses, at the fastest compression."""

import numpy as np
from matplotlib.figure import Figure


def make_figure_workload(inputs, inches, draw):
    path = inputs.file("figure.png")

    def call():
        figure = Figure(inches, dpi=100)
        draw(figure)
        figure.savefig(path, pil_kwargs={"compress_level": 1})

    return {"Matplotlib": call}


def show(axes, field):
    axes.set(title="Field", xticks=[], yticks=[])
    axes.figure.colorbar(axes.imshow(field, interpolation="nearest"))


def map_small(inputs):
    """a map of 29x31 with a title and a color bar"""
    field = inputs.array("field", inputs.make_image(29, 31))
    return make_figure_workload(inputs, (4.5, 4), lambda figure: show(figure.subplots(), field))


def map_large(inputs):
    """a map of 701x903 with a title and a color bar"""
    field = inputs.array("field", inputs.make_image(701, 903))
    return make_figure_workload(inputs, (7.5, 5.6), lambda figure: show(figure.subplots(), field))


def panels(inputs):
    """six maps of 45x71"""
    fields = inputs.array("fields", [inputs.make_image(45, 71) for _ in range(6)])
    return make_figure_workload(inputs, (13, 5.5), lambda figure: list(map(show, figure.subplots(2, 3).flat, fields)))


def sheet(inputs):
    """a sheet of 63 fields of 27x31"""
    fields = inputs.array("fields", [inputs.make_image(27, 31) for _ in range(63)])
    tiled = fields.reshape(7, 9, 27, 31).swapaxes(1, 2).reshape(7 * 27, -1)
    return make_figure_workload(inputs, (7.5, 5), lambda figure: show(figure.subplots(), tiled))


def charts(inputs):
    """three lines of 5,001 points, a scatter of 2,001 and a histogram of 50,001"""
    lines = inputs.array("lines", np.cumsum(inputs.rng.normal(size=(3, 5001)), 1))
    points, values = inputs.normal("points", 2001, 2), inputs.normal("values", 50001)

    def draw(figure):
        first, second, third = figure.subplots(1, 3)
        first.plot(lines.T, label=["a", "b", "c"])
        first.legend(loc="upper left")
        second.plot(*points.T, ".")
        third.hist(values, 41, density=True, histtype="stepfilled")

    return make_figure_workload(inputs, (13, 3.8), draw)


def contours(inputs):
    """a map of 151x131 with five contours"""
    field = inputs.array("field", inputs.make_image(151, 131))

    def draw(figure):
        axes = figure.subplots()
        show(axes, field)
        axes.contour(field, inputs.setting("levels", [0.2, 0.35, 0.5, 0.65, 0.8]))

    return make_figure_workload(inputs, (5, 5), draw)
