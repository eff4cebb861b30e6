"""Export to ONNX.

`lowering` specialises a trace, and on the way `compositions` replace the primitives that ONNX has nothing like.
`forms` is the table from the rest to ONNX's ops, which `arithmetic`, `arrays`, `control` and `idioms` fill.
They build `terms`, of which `writer` puts those that are needed into a file.
"""
