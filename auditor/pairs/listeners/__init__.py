"""A frozen language model as the receiver of a reference pair's messages."""
