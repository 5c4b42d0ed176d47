"""A team's own signals, sent after the answer."""

from fastapi import APIRouter

router = APIRouter(tags=["signals"])
