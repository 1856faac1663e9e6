"""Prints image_results.h: small pictures that Pillow wrote, and what it makes of them.

Usage: python make_image_results.py > image_results.h
"""

import io
import textwrap

from PIL import Image, ImageOps


def print_bytes(name, data):
    line = f"inline const Bytes {name}{{{', '.join(map(str, data))}}};"
    print(textwrap.fill(line, 100, subsequent_indent="  "))


def print_file(name, image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, optimize=True, **options)
    print_bytes(f"{name}_file", file.getvalue())
    print_bytes(name, Image.open(file).convert("RGB").tobytes())


def resized(image, height, width, kind):
    """Width first. Pillow may pick either order, and clamps between them, which shows on noise."""
    return image.resize((width, image.height), kind).resize((width, height), kind).tobytes()


def main():
    print("// Pictures of 4 by 5 pixels, written with Pillow by make_image_results.py.")
    print("#pragma once\n\n#include <cstdint>\n#include <vector>\n\nnamespace pillow {\n")
    print("using Bytes = std::vector<std::uint8_t>;\n\n// clang-format off")
    clear = Image.frombytes("RGBA", (5, 4), bytes(i * i * 7 % 256 for i in range(80)))
    colour = clear.convert("RGB")
    print_file("clear_png", clear, "PNG")
    print_file("palette_png", colour.quantize(4), "PNG")
    print_file("colour_jpeg", colour, "JPEG")
    print_file("grey_jpeg", colour.convert("L"), "JPEG")
    print_file("cmyk_jpeg", Image.frombytes("CMYK", (5, 4), clear.tobytes()), "JPEG")
    print_file("progressive_jpeg", colour, "JPEG", progressive=True)
    for code in range(2, 9):
        colour.getexif()[0x112] = code
        print_bytes(f"orientation_{code}", ImageOps.exif_transpose(colour).tobytes())
    print_bytes("bilinear_6_by_2", resized(colour, 6, 2, Image.Resampling.BILINEAR))
    print_bytes("bicubic_3_by_7", resized(colour, 3, 7, Image.Resampling.BICUBIC))
    print("// clang-format on\n\n}  // namespace pillow")


if __name__ == "__main__":
    main()
