"""The formats in which programs ask for a model's reply, each read and written as the Messages API's."""
