"""The decoders that `accuracy.py` compares with: scikit-learn's usual four, and nilearn's."""

import nibabel as nib
import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import SelectPercentile, f_classif, f_regression
from sklearn.linear_model import LogisticRegression, RidgeClassifierCV, RidgeCV
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

ANOVA_PEER = "ANOVA + SVM"
# nilearn scales its screening by the mask's volume. This gives a cortical mesh that of a brain.
VERTEX_AFFINE = np.diag([4.6, 4.6, 4.6, 1])


def project_on_row_space(X, X_test):
    """Return coordinates in an orthonormal basis of the training maps.

    An L2-penalised linear model has its weights in that space, so its predictions are unchanged.
    """
    values, vectors = np.linalg.eigh((X @ X.T).astype(np.float64))
    is_nonzero = values > 1e-7 * values[-1]
    vectors, norms = vectors[:, is_nonzero], np.sqrt(values[is_nonzero])
    return vectors * norms, X_test @ X.T @ vectors / norms


def predict_with_peers(X, y, X_test):
    """Return each peer's predictions, from standardised voxels. A float ``y`` is a target."""
    scaler, alphas = StandardScaler().fit(X), X.shape[1] * np.logspace(-3, 3, 13)
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    if y.dtype.kind == "f":
        svm = TransformedTargetRegressor(SVR(kernel="linear"), transformer=StandardScaler())
        models, score_voxels = {"Ridge": RidgeCV(alphas), "SVM": svm}, f_regression
    else:
        svm, logistic = SVC(kernel="linear"), LogisticRegression(max_iter=1000)
        models = {"Ridge": RidgeClassifierCV(alphas), "Logistic": logistic, "SVM": svm}
        score_voxels = f_classif
    train, test = project_on_row_space(X, X_test)
    predictions = {name: model.fit(train, y).predict(test) for name, model in models.items()}
    is_selected = SelectPercentile(score_voxels, percentile=20).fit(X, y).get_support()
    train, test = project_on_row_space(X[:, is_selected], X_test[:, is_selected])
    return predictions | {ANOVA_PEER: svm.fit(train, y).predict(test)}


def predict_with_nilearn(X, y, X_test, groups, space):
    """Return the predictions of nilearn's decoder, with inner folds that keep groups whole."""
    from nilearn.decoding import Decoder, DecoderRegressor

    # It uses no geometry but the mask's volume, so the features are passed as a line of voxels.
    affine = getattr(space.to_img(X[0]), "affine", VERTEX_AFFINE)
    mask_img = nib.Nifti2Image(np.ones((X.shape[1], 1, 1), np.uint8), affine)
    images, test_images = (nib.Nifti2Image(rows.T[:, None, None], affine) for rows in (X, X_test))
    decoder_class = DecoderRegressor if y.dtype.kind == "f" else Decoder
    decoder = decoder_class(mask=mask_img, standardize="zscore_sample", cv=GroupKFold(5))
    return decoder.fit(images, y, groups).predict(test_images).astype(y.dtype)
