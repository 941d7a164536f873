description: Whether a commit, a setting or a package makes another deployment slower.
stages: []
