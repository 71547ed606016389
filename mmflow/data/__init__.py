"""From raw corpora to Arrow shards: readers list examples, features decode them."""
