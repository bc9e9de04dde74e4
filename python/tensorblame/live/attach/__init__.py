"""Records a job that was started without tensorblame. bootstrap.py and guest.py run in the job."""
