"""What differs between images and texts."""

from auditor.data.modalities.images import Images
from auditor.data.modalities.modality import Modality
from auditor.data.modalities.texts import Texts

__all__ = ["Images", "Modality", "Texts"]
