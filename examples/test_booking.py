import booking
import pytest


@pytest.mark.retape(tools=["hotels:hold_room"])
def test_holds_both_rooms():
    reply = booking.answer("Hold a room in Lisbon and one in Porto.")
    assert "Lisbon" in reply and "Porto" in reply
