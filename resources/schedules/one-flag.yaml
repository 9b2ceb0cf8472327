# Records one flag again, after an injection that went wrong. A revision can then combine this recording with the
# old one and exclude the old incidents. The dates and ids differ from the old recording's, so nothing is confused.
description: paymentFailure alone.
time_zone: America/New_York
start_date: 2026-04-26
days: 1

schedule:
  - {id: retake-paymentFailure-50%, day: 1, time: "10:20", flag: paymentFailure, value: 50%}
  - {day: 1, time: "11:30", flag: paymentFailure, value: "off"}
  - {id: retake-paymentFailure-100%, day: 1, time: "16:40", flag: paymentFailure, value: 100%}
  - {day: 1, time: "17:35", flag: paymentFailure, value: "off"}
