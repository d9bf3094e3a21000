"""The route that serves an image's pixels to the browser."""

from fastapi import APIRouter, Response

from app.web.routes.dependencies import OpenStore, PathId
from db.catalog import images
from detector.data import images as image_io
from detector.data.metadata import strip_metadata

MAX_DISPLAY_SIDE = 6000
THUMBNAIL_SIDE = 320
BROWSER_FORMATS = ("JPEG", "PNG", "WEBP")

router = APIRouter(tags=["labelling"])


@router.get("/images/{image_id}/file")
def get_image_file(store: OpenStore, image_id: PathId, digest: str = "", thumbnail: bool = False) -> Response:
    """Return the upright image without location or device metadata. With `digest`, the response is cacheable."""
    with store.read_transaction() as session:
        file = images.get_file(session, image_id)
    if digest not in ("", file.digest):
        raise images.ImageNotFoundError(image_id)
    headers = {"cache-control": "private, max-age=86400" if digest else "no-cache"}
    content = image_io.read_verified(store.directory / file.path, file.digest)
    info = image_io.inspect_image(content)
    max_side = THUMBNAIL_SIDE if thumbnail else MAX_DISPLAY_SIDE
    if info.is_plain and info.format in BROWSER_FORMATS and max(info.width, info.height) <= max_side:
        return Response(strip_metadata(content), media_type=f"image/{info.format.lower()}", headers=headers)
    jpeg = image_io.encode_image(image_io.decode_image(content, max_side))
    return Response(jpeg, media_type="image/jpeg", headers=headers)
