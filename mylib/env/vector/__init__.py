"""Many envs stepped together: the library's own vector envs, and gymnasium's."""
