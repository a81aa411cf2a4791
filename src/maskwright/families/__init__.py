"""The model families. Each is a folder with these parts, which are looked up by name:

    config:Config      an `Architecture` with the family's own fields. The model file stores it.
    network:build      makes the `Network`, from the config, the number of classes, and the
                       backbone's pretrained weights or None.
    planner:Planner    chooses the config for a dataset. It extends the task's planner:
                       `ObjectPlanner` or `LabelMapPlanner`.
    export:limits_of   gives the `GraphLimits` of an ONNX graph, or refuses. A family without this
                       file can't be exported.

A network with a backbone and a neck extends `BackboneNetwork`, and then needs only `losses`,
`predict`, `class_layers` and `output_layers`. One for label maps extends `PixelClassifier`. A
planner needs only `architecture`, and `options` for the flags that it reads. `tests/centernet` is a
whole family in about a hundred lines.

A family that `is_fitted`, as `anomaly` is, does without the training loop. Its network extends
`FittedNetwork`, and its part `fitting:fit` takes a `FitJob`.

`core/options/model_table.py` says which family each model belongs to. No general code imports one.
"""
