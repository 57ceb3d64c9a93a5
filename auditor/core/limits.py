"""Sizes past which an input is refused. docs/inputs.md lists them."""

GRAPH_NODES = 100_000
GRAPH_NESTING = 8
MODEL_BYTES = 2**31 - 1  # protobuf cannot hand onnxruntime more
TENSOR_ELEMENTS = 2**29
CLASSES = 100_000  # of an architecture that is built to fit a checkpoint
CANDIDATES = 64  # sets of weights in one checkpoint, or files of them in one folder
CHECKPOINT_NESTING = 32
PICKLE_STEPS = 10_000_000
NAME_CHARACTERS = 250  # of a file that a model's own files name
RUNTIME_BYTES = 2**32
RUNTIME_SECONDS = 30  # for one batch on onnxruntime
IMAGE_PIXELS = 120_000_000
INPUT_SIDE = 2048
FILE_BYTES = 2**28  # one image or label file, unpacked
ARRAY_BYTES = 2**32
PARQUET_BYTES = 2**30  # as saved, and unpacked
TABLE_ROWS = 2_000_000
TABLE_COLUMNS = 30_000  # one for each class of ImageNet-21k fits
TABLE_CELLS = 2**26
EXPANSION_RATIO = 200  # applies once an archive unpacks to more than FILE_BYTES
