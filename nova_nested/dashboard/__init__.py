"""The Horizon plugin. It calls the API with the user's own token, through `client`."""
