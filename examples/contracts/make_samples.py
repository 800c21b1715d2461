"""Writes twelve sample contracts into samples/. The seventh is cut short; its whole copy goes beside them."""

from pathlib import Path

from fpdf import FPDF


def contract(number: int) -> bytes:
    pdf = FPDF()
    pdf.set_font("Helvetica", size=12)
    for page in [
        f"This agreement is made on 2026-{number:02}-01 between Société Exemple and Customer {number}, "
        "for the services on the next page.",
        f"The fee is EUR {number * 1500:,}. The agreement ends on 2027-{number:02}-01.",
    ]:
        pdf.add_page()
        pdf.multi_cell(0, 8, page)
    return bytes(pdf.output())


def main() -> None:
    Path("samples").mkdir(exist_ok=True)
    for number in range(1, 13):
        content = contract(number)
        if number == 7:
            Path("contract-07-whole.pdf").write_bytes(content)
            content = content[: len(content) // 2]
        Path(f"samples/contract-{number:02}.pdf").write_bytes(content)


if __name__ == "__main__":
    main()
