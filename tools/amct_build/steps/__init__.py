"""The steps of a build. None imports another: `pipeline` passes their results along."""
