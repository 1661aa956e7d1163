from django.http import HttpResponse
from django.urls import path

from .models import Visit


def count(request):
    return HttpResponse(f"count: {Visit.objects.create().pk}\n", content_type="text/plain")


urlpatterns = [path("", count), path("healthz", lambda request: HttpResponse("ok\n"))]
