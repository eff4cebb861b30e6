"""TensorFlow's file formats, on bytes and arrays: messages, records, tables and tensor bundles."""
