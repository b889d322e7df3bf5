"""What all tables of a config have in common."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError

Positive = Annotated[float, Field(gt=0, le=1e15)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$", max_length=64)]
AnyCase = BeforeValidator(lambda choice: choice.lower() if isinstance(choice, str) else choice)
Keys = Annotated[list[str], BeforeValidator(lambda keys: [keys] if isinstance(keys, str) else keys)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


def complain(text: str) -> PydanticCustomError:
    """For a validator to raise. The user is shown the text as it is."""
    return PydanticCustomError("worded", "{complaint}", {"complaint": text})
