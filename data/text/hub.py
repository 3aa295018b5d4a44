"""A published model's files: from a local folder, the Hugging Face cache, or the hub."""

from pathlib import Path


def fetch(name: str, file: str) -> Path:
    """A cached copy is used without asking the hub. Raises ValueError if there is none to be had."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / file).is_file():
            raise ValueError(f"it has no {file}")
        return folder / file

    import huggingface_hub as hub  # slow to import
    from huggingface_hub import errors

    hub.logging.set_verbosity_error()
    try:
        cached = hub.try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else hub.hf_hub_download(name, file))
    except errors.HFValidationError:
        raise ValueError("there is no such folder, and it is no hub name such as openai-community/gpt2") from None
    except errors.RepositoryNotFoundError:
        raise ValueError("there is no such folder, and no public model of that name on the hub") from None
    except errors.RemoteEntryNotFoundError:
        raise ValueError(f"the hub has no {file} for it. Name a model such as openai-community/gpt2") from None
    except Exception as error:  # the HTTP client has errors of its own
        raise ValueError(
            f"there is no such folder and no cached copy, and the hub did not deliver its {file} "
            f"({type(error.__cause__ or error).__name__}). Check the name and the network"
        ) from None
